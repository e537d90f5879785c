"""What the agent reports, and what it keeps while nobody listens."""

from dataclasses import replace

import pytest

from harness.simulated_agents import report, workload
from slackwater_agent.http.status import status
from slackwater_agent.http.view import EventRecord, View
from slackwater_agent.model.latency import Latency, LatencySource, Quantiles
from slackwater_agent.model.objective import ServiceLatency
from slackwater_agent.model.plan import Diagnosis, Event, Plan
from slackwater_agent.model.pod_names import PodNames
from slackwater_agent.model.pods import Pod
from slackwater_agent.model.snapshot import (
    Host,
    Memory,
    MemoryUse,
    Occupancy,
    Snapshot,
    Survey,
    Topology,
    Totals,
    Workload,
)
from slackwater_agent.reporter.aggregator import Aggregator
from slackwater_agent.reporter.send_queue import MAX_BYTES, MAX_PERIODS, SendQueue
from slackwater_agent.settings_file import SettingsFile
from slackwater_coordinator.ingest.report_columns import Columns
from slackwater_coordinator.ingest.report_validation import fault_of
from slackwater_core.protocol.contract import MAX_MESSAGE_BYTES, MAX_STEPS, MAX_WORKLOADS
from slackwater_core.settings import build
from slackwater_core.tiers import Tier

START_S = 3_000_000


def view(at_s, cpu_s, names=("web",), **more):
    """Each workload has used `cpu_s` so far, and so have the services together."""
    workloads = {name: Workload(name, Tier.HIGH) for name in names}
    survey = Survey(
        at_s, 1, {}, dict.fromkeys(names, Totals(cpu_s)), {Tier.HIGH: 1, Tier.MEDIUM: 0, Tier.LOW: 0}
    )
    memory = MemoryUse(Memory(500), {}, dict.fromkeys(names, Occupancy(Memory(100))))
    snapshot = Snapshot(at_s, 0.1, Host(4, 1000), Topology(workloads), survey, memory=memory)
    tiers = {Tier.HIGH: cpu_s, Tier.MEDIUM: 0, Tier.LOW: 0}
    return replace(View(SettingsFile(), snapshot, Plan(), {}, (), {}, 0, None, tiers, None), **more)


def is_accepted(made):
    payload = made.SerializeToString()
    return fault_of(Columns.FromString(payload), payload, made.measured_unix_seconds, 60) is None


def test_status_names_a_pod_in_events_from_before_its_name_was_known():
    history = (EventRecord(START_S, Event("culprit", "hurts pods/1 badly", "pods/2", "pods/1"), False),)
    titles = PodNames({"pods/1": Pod("shop", "web", "1"), "pods/2": Pod("lab", "job", "2")})
    (event,) = status(view(1, 1, history=history, titles=titles))["events"]
    assert (event["workload"], event["victim"]) == ("lab/job", "shop/web")
    assert event["reason"] == "hurts shop/web badly"


def test_a_report_covers_its_period_so_far_and_a_new_slot_closes_it():
    periods = Aggregator(7, "A model")
    steps = [(280, 0), (290, 10), (300, 40), (310, 45)]
    [first], _, [third], [final, fresh] = (
        periods.add(view(at_s, cpu_s), START_S + at_s) for at_s, cpu_s in steps
    )
    use = third.services
    assert (use.seconds, use.cpu_cores, use.cpu_peak_cores, use.memory_bytes) == (21, 3, 3, 500)
    assert (use.cpu_mean_cores, third.workloads[0].use.cpu_mean_cores) == (pytest.approx(41 / 21), 2)
    assert (final.final, final.period, final.services, final.sequence) == (
        True,
        first.period,
        use,
        third.sequence + 1,
    )
    assert (fresh.period, fresh.slot_unix_seconds, fresh.services.cpu_mean_cores) == (2, START_S + 300, 0.5)
    absent = ("runqueue_p99_seconds", "memory_stall_share", "cycles_per_instruction", "degraded_share")
    assert not any(map(fresh.workloads[0].HasField, absent))
    assert all(map(is_accepted, (first, third, final, fresh)))


def test_a_stalled_loop_reports_nothing():
    periods = Aggregator(7, "")
    assert [len(periods.add(view(5, 0), START_S + at_s)) for at_s in (5, 15)] == [1, 0]


def test_harm_evictions_and_departures_are_reported():
    periods, both = Aggregator(7, ""), ("web", "job")
    hurt = Plan(diagnoses={"web": Diagnosis({"runqueue": 2}, culprit="job", measured=("runqueue",))})
    history = tuple(
        EventRecord(START_S + 9, Event("evict", "why", "job"), is_dry) for is_dry in (False, True)
    )
    periods.add(view(1, 0, both), START_S + 1)
    periods.add(view(10, 0, both, plan=hurt, history=history), START_S + 10)
    [made] = periods.add(view(20, 0, history=history), START_S + 20)
    assert (made.workloads[0].degraded_share, made.departed[0].name) == (1, "job")
    assert made.departed[0].culprit_share == pytest.approx(0.9)
    assert [(one.workload, one.reason) for one in made.evictions] == [("job", "why")]


def test_a_period_has_the_first_step_of_each_kind_on_a_workload_and_only_so_many():
    def steps_of(*events):
        history = tuple(EventRecord(START_S + at, event, False) for at, event in enumerate(events))
        [made] = Aggregator(7, "").add(view(99, 0, history=history), START_S + 99)
        assert is_accepted(made)
        return [(step.kind, step.workload, step.reason) for step in made.steps]

    assert steps_of(
        Event("pace", "as it starts", "job"),
        Event("squeeze", "to 2 cores" + "\n" * 300, "job", "web"),
        Event("squeeze", "to 1 core", "job", "web"),
        Event("cap", "less CPU", "web"),
        Event("eviction_error", "", "job"),
    ) == [
        ("squeezed", "job", "to 2 cores" + "\\n" * 123),
        ("squeezed", "", "for web, less CPU"),
        ("eviction_failed", "job", "no reason was given"),
    ]
    many = steps_of(*(Event("pause", "why", f"job{at}") for at in range(90)))
    assert [workload for _, workload, _ in many] == [f"job{at}" for at in range(MAX_STEPS)]


@pytest.mark.parametrize(
    "filler", ["x", "\N{SNOWMAN}" * 300, "\n\udcff" * 200], ids=["short", "long", "unprintable"]
)
def test_any_node_fits_in_a_message_that_the_coordinator_accepts(filler):
    [made] = Aggregator(7, "").add(view(1, 0, [f"{filler}{at}" for at in range(3000)]), START_S + 1)
    assert 1000 < len(made.workloads) <= MAX_WORKLOADS
    assert (made.ByteSize() < MAX_MESSAGE_BYTES * 0.9, is_accepted(made)) == (True, True)


def test_the_backlog_keeps_a_day_sends_the_newest_at_once_and_the_rest_in_order():
    backlog = SendQueue()
    for period in range(1, 301):
        backlog.add([report(1, 1, period=period), report(2, 2, period=period, final=period < 300)])
    assert (len(backlog), backlog.dropped) == (MAX_PERIODS, 12)
    batch = backlog.next_batch()
    assert [held.period for held in batch] == [*range(13, 44), 300]
    backlog.add([report(3, 3, period=300)])
    backlog.settle(batch)
    backlog.settle(batch := backlog.next_batch())
    assert [held.period for held in batch] == [*range(44, 75), 300]
    assert [held.period for held in backlog.next_batch()] == list(range(75, 107))  # no final one jumps ahead


def test_the_backlog_and_each_message_are_bounded_in_bytes():
    backlog, large = SendQueue(), [workload("x" * 250, 1)] * 2500
    backlog.add(report(1, 1, large, period=period, final=True) for period in range(20))
    sent = []
    while len(backlog):
        backlog.settle(batch := backlog.next_batch())
        sent.append(sum(len(held.payload) for held in batch))
    assert (max(sent) < MAX_MESSAGE_BYTES, MAX_BYTES * 0.9 < sum(sent) <= MAX_BYTES) == (True, True)


def test_off_loopback_an_agent_needs_tls():
    with pytest.raises(ValueError, match="not on loopback"):
        build(SettingsFile, {"agent": {"coordinator": "coordinator.example:9779"}})


def test_a_report_has_the_least_slack_of_any_service():
    def service(p99_s, objective_s):
        figures = Quantiles(0, p99_s, p99_s)
        return ServiceLatency(Latency(LatencySource.TURNAROUND, 10, figures, figures), objective_s)

    latencies = {"web": service(0.009, 0.01), "db": service(0.02, 0.1), "other": service(1, None)}
    [made] = Aggregator(7, "").add(view(10, 1, latencies, plan=Plan(latencies=latencies)), START_S + 10)
    assert (made.latency_objective_share, made.workloads[1].latency_p99_seconds) == pytest.approx((0.9, 0.02))
    assert is_accepted(made)
    made.latency_objective_share = float("nan")
    assert not is_accepted(made)
    [made] = Aggregator(7, "").add(view(10, 1), START_S + 10)
    assert not made.HasField("latency_objective_share")
