"""The store, on SQLite and on a real PostgreSQL alike."""

import asyncio
import hashlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import simulated_agents
from harness.simulated_agents import GIB, report, workload
from slackwater_analytics.usage.history_table import Row
from slackwater_analytics.usage.model import TABLES, Usage
from slackwater_coordinator.events import store as events_store
from slackwater_coordinator.events.recorder import EventRecorder
from slackwater_coordinator.events.store import Event
from slackwater_coordinator.history import profiles
from slackwater_coordinator.history import store as history_store
from slackwater_coordinator.history.importing import import_usage
from slackwater_coordinator.history.store import Key, SeriesKind
from slackwater_coordinator.ingest import store as ingest_store
from slackwater_coordinator.ingest.store import Stored
from slackwater_coordinator.store.schema import MIGRATIONS, migrate, open_store
from slackwater_core.api.events import EventKind
from slackwater_core.errors import DamagedError, InputError, StoreError

DAY_S = 86400
NOW_S = 20_000 * DAY_S
WEB, NODE = Key(SeriesKind.WORKLOAD, "web"), Key(SeriesKind.NODE, "a")


def save(database, node, *made):
    with database.transaction():
        ingest_store.save(
            database,
            [Stored.of(node, one, one.SerializeToString(), one.measured_unix_seconds, 1) for one in made],
        )


def fold_all(database, now_s=NOW_S):
    for final in ingest_store.foldable(database, 1000):
        ingest_store.fold(database, *final, now_s)


def keep_up(database, now_s):
    for key in profiles.due(database, now_s, 1000):
        profiles.keep_up(database, key, now_s, 0)


def slot(database, key, at_s=NOW_S, step_s=300):
    return history_store.read(database, key, at_s, 1, step_s)[:, 0]


def usage_of(days, end_s=NOW_S, cores=2):
    table = simulated_agents.history(np.random.default_rng(1), days, cores, GIB, False)
    return Usage(("web",), end_s - days * DAY_S, **{name: table[[Row[name.upper()]]] for name in TABLES})


def test_replicas_share_a_history_of_their_mean_and_their_peak(database):
    for node, cores, seconds in (("a", 1, 300), ("b", 4, 100)):
        replica = workload("web-1", cores, seconds=seconds, owner="web")
        save(database, node, report(NOW_S + 290, 5, [replica], seconds=300, final=True))
    fold_all(database)
    for _ in ("as samples", "as a chunk"):
        web = slot(database, WEB)
        assert web[[Row.SECONDS, Row.CPU_CORES, Row.CPU_PEAK_CORES]] == pytest.approx([400, 1.75, 4.4])
        assert np.isnan(web[Row.CYCLES_PER_INSTRUCTION])  # absent, and not zero
        assert web[Row.DEGRADED_SHARE] == 0
        assert slot(database, Key(SeriesKind.SYSTEM, "a"))[Row.CPU_CORES] == 4
        keep_up(database, NOW_S + 300)
    assert database.run("SELECT COUNT(*) FROM samples") == [(0,)]


def test_a_report_counts_once_however_often_and_late_it_comes(database):
    early, final = report(NOW_S + 10, 1, seconds=10), report(NOW_S + 290, 3, seconds=290, final=True)
    for batch in ([early, final, early], [early], [final], [early]):
        save(database, "a", *batch)
        fold_all(database)
    ingest_store.close_abandoned(database, NOW_S + 2 * DAY_S)
    fold_all(database)
    assert slot(database, NODE)[[Row.SECONDS, Row.CPU_CORES]].tolist() == [290, 3]
    assert database.run("SELECT COUNT(*) FROM reports") == [(0,)]


def test_an_open_period_is_kept_when_its_agent_restarts_or_drops_it(database):
    save(database, "a", report(NOW_S + 100, 1, seconds=100), report(NOW_S + 290, 3, seconds=100, run=2))
    ingest_store.close_abandoned(database, NOW_S + 300)
    fold_all(database)
    assert slot(database, NODE)[Row.SECONDS] == 100
    save(database, "a", report(NOW_S + 1000, 3, run=2, final=True))
    fold_all(database)
    assert slot(database, NODE)[[Row.SECONDS, Row.CPU_CORES]].tolist() == [200, 2]


def test_compactors_that_race_fold_each_report_once(database):
    for number in range(20):
        save(database, f"n{number}", report(NOW_S + 290, 1, [workload("w", 1, owner="web")], final=True))

    def compactor(_):
        fold_all(database)
        keep_up(database, NOW_S + 300)
        database.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(compactor, range(3)))
    assert slot(database, WEB)[Row.SECONDS] == 200


def test_35_days_are_kept_at_five_minutes_and_13_months_hourly_with_their_peaks(database):
    usage = usage_of(2)
    assert import_usage(database, usage, SeriesKind.WORKLOAD, NOW_S, 0).added == 576
    last_hour = usage.cpu_cores[0, -12:].mean(), usage.cpu_peak_cores[0, -12:].max()
    for age_days, is_fine, is_hourly in (
        (34.9, True, True),
        (36.1, False, True),
        (396, False, True),
        (415, False, False),
    ):
        keep_up(database, NOW_S + age_days * DAY_S)
        fine, hourly = slot(database, WEB, NOW_S - 300), slot(database, WEB, NOW_S - 3600, 3600)
        assert (fine[Row.CPU_CORES] == usage.cpu_cores[0, -1]) == is_fine
        assert (hourly[[Row.CPU_CORES, Row.CPU_PEAK_CORES]] == pytest.approx(last_hour)) == is_hourly
    assert [database.run(f"SELECT * FROM {table}") for table in ("chunks", "series", "profiles")] == [[]] * 3


def test_an_import_fills_only_gaps_and_can_be_repeated(database):
    save(database, "a", report(NOW_S - 10, 9, [workload("w", 7, owner="web")], final=True))
    fold_all(database)
    first, again = (import_usage(database, usage_of(40), SeriesKind.WORKLOAD, NOW_S, 0) for _ in range(2))
    assert (first.added, first.known, again.added) == (40 * 288 - 1, 1, 0)
    assert slot(database, WEB, NOW_S - 300)[Row.CPU_CORES] == 7
    assert slot(database, WEB, NOW_S - 39 * DAY_S, 3600)[Row.SECONDS] == 3600
    known = profiles.load(database, SeriesKind.WORKLOAD, ["web", "none"])
    assert list(known) == ["web"]
    assert known["web"].profile.cpu_cores.mean == pytest.approx(2, rel=0.02)
    assert known["web"].curves.cpu_cores.max() == pytest.approx(7)


def test_a_damaged_series_is_named_and_put_off(database):
    import_usage(database, usage_of(1), SeriesKind.WORKLOAD, NOW_S, 0)
    with database.transaction():
        database.run("UPDATE chunks SET data = ?", b"\x01 not zlib")
    with pytest.raises(DamagedError, match="workload web: a stored history is damaged"):
        keep_up(database, NOW_S + DAY_S)
    assert profiles.due(database, NOW_S + DAY_S + 600, 10) == []


def test_events_are_kept_once_filtered_paged_and_pruned(database):
    hostile = "a'); DROP TABLE events; -- ? %s"
    with database.transaction():
        events_store.add(
            database,
            [Event(NOW_S + at, EventKind.HOT, hostile, None, str(at), f"once {at // 2}") for at in range(6)],
        )
        events_store.add(database, [Event(NOW_S + DAY_S, EventKind.PLACED, "b", "web", "why")])
    newest = events_store.newest(database, 2, node=hostile)
    assert [event.reason for _, event in newest] == ["4", "2"]
    assert [event.reason for _, event in events_store.newest(database, 9, before=newest[-1][0])] == ["0"]
    assert [event.node for _, event in events_store.newest(database, 9, action="evicted,placed")] == ["b"]
    found = (events_store.newest(database, 9, search=words) for words in ("WH eb", "w_b", "w%b", "web !"))
    assert list(map(len, found)) == [1, 0, 0, 0]
    assert events_store.prune(database, NOW_S + 35.5 * DAY_S)
    assert [event.workload for _, event in events_store.newest(database, 9)] == ["web"]


def test_events_that_waited_for_the_store_are_listed_by_their_times(database):
    chance = random.Random(1)
    times_s = sorted(NOW_S + chance.randrange(60) for _ in range(250))
    recorder = EventRecorder(database)
    for at_s in times_s:
        recorder.add(
            Event(at_s, EventKind.HOT, "a", None, "why", chance.choice([None, str(chance.random())]))
        )
    asyncio.run(recorder.save())
    assert [event.at_s for _, event in events_store.newest(database, 999)] == times_s[::-1]


def test_replicas_that_saw_the_same_events_in_other_orders_keep_each_once(database, monkeypatch):
    monkeypatch.setattr("slackwater_coordinator.store.database.MAX_PARAMETERS", 7)  # so that they interleave
    together = threading.Barrier(3, timeout=60)

    def save(seed):
        chance = random.Random(seed)
        for turn in range(5):
            keys = [f"{turn} {at}" for at in range(100)]
            seen = [Event(NOW_S + chance.random(), EventKind.HOT, "a", None, key, key) for key in keys]
            together.wait()
            with database.transaction():
                events_store.add(database, seen)
        database.close()

    with ThreadPoolExecutor(3) as replicas:
        list(replicas.map(save, range(3)))
    reasons = [event.reason for _, event in events_store.newest(database, 99_999)]
    assert len(reasons) == len(set(reasons)) == 5 * 100


def test_a_migration_is_whole_or_not_at_all_and_a_newer_store_is_left_alone(database, store_url):
    import_usage(database, usage_of(1), SeriesKind.WORKLOAD, NOW_S, 0)
    step = "ALTER TABLE series ADD COLUMN note TEXT"
    with pytest.raises(StoreError):
        migrate(database, [*MIGRATIONS, [step, "NOT SQL"]])
    migrate(database, [*MIGRATIONS, [step]])
    assert database.run("SELECT name, note FROM series") == [("web", None)]
    with pytest.raises(InputError, match=f"schema has version {len(MIGRATIONS) + 1}"):
        open_store(store_url)


def test_a_released_migration_is_never_edited():
    digests = [
        hashlib.sha256(" ".join(" ".join(one).split()).encode()).hexdigest()[:12] for one in MIGRATIONS
    ]
    assert digests == ["4fe12b016e03", "39457bc492e0", "7ac270f6d316", "8e260cd09c6a"]


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@127.0.0.1:1/x", "postgresql://me:hunter2%zz@127.0.0.1:1/x"]
)
def test_a_store_that_cannot_be_opened_is_one_message_without_the_password(url):
    with pytest.raises(InputError, match="cannot open PostgreSQL") as raised:
        open_store(url)
    assert "hunter2" not in str(raised.value)


def test_a_period_from_a_clock_that_ran_fast_is_over_and_the_present_one_is_not(database):
    save(database, "a", report(NOW_S + 7200, 1, run=1), report(NOW_S + 10, 1, run=2))
    ingest_store.close_abandoned(database, NOW_S + 20)
    assert [run for _, run, _ in ingest_store.foldable(database, 10)] == [1]
