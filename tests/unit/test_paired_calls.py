"""The quota webhook's two calls for one pod, in orders that a real API server gives only by chance."""

import asyncio
import time

import pytest

from slackwater_coordinator.context import Context
from slackwater_coordinator.events.recorder import EventRecorder
from slackwater_coordinator.quota.entries import POD, Claim, ClaimKind
from slackwater_coordinator.quota.kube import paired_calls
from slackwater_coordinator.quota.manager import QuotaManager
from slackwater_coordinator.settings import load_settings
from slackwater_coordinator.store.schema import open_store
from slackwater_core.errors import StoreError

SETTINGS = '[coordinator]\n[[quotas]]\nname = "shop"\nnamespaces = ["shop"]\nmax = {cpu = 1}\n'
in_either_mode = pytest.mark.parametrize("fails_closed_after_s", [None, 600], ids=["open", "closed"])


def pod(name):
    return POD + name, Claim("shop", f"shop/{name}", ClaimKind.ONLINE, {"cpu": 1000}, time.time()), name


@pytest.fixture
def full_replica(tmp_path, monkeypatch):
    """Starts a replica on the test's store, where the pod `old` has all of the quota."""
    monkeypatch.setattr(paired_calls, "STORE_WITHIN_S", 600)
    (config := tmp_path / "coordinator.toml").write_text(SETTINGS)

    async def start():
        database = open_store(f"sqlite:///{tmp_path}/coordinator.db")
        context = Context(load_settings(config), database, compactor=None)
        manager = QuotaManager(context, EventRecorder(database), database)
        await manager.reconcilers[0].reconcile()
        assert await manager.admit(*pod("old")) is None
        return manager, paired_calls.PairedCalls(manager)

    return start


async def after_its_first_look(manager, call):
    task = asyncio.create_task(call)
    await asyncio.sleep(0)
    await manager.ledger.catch_up()
    return task


def held_timers(monkeypatch):
    """Those of `call_later`, which the test rings."""
    timers = []
    monkeypatch.setattr(asyncio.get_running_loop(), "call_later", lambda _, ring: timers.append(ring))
    return timers


async def free(manager, name):
    await manager.ledger.decide(lambda _: (None, {POD + name: None}))


@in_either_mode
def test_room_that_comes_free_between_the_calls_goes_to_a_pod_that_gets_in(
    full_replica, monkeypatch, fails_closed_after_s
):
    monkeypatch.setattr(paired_calls, "COPY_WITHIN_S", 600)

    async def story():
        manager, calls = await full_replica()
        original = await after_its_first_look(
            manager, calls.admit_original(*pod("new"), fails_closed_after_s)
        )
        await free(manager, "old")
        return await calls.admit_copy(*pod("new")), await original

    assert asyncio.run(story()) == (None, None)


@in_either_mode
def test_the_original_learns_from_the_store_that_another_replica_admitted_the_pod(
    full_replica, monkeypatch, fails_closed_after_s
):
    async def story():
        manager, calls = await full_replica()
        other_manager, other_calls = await full_replica()
        timers = held_timers(monkeypatch)
        original = await after_its_first_look(
            manager, calls.admit_original(*pod("new"), fails_closed_after_s)
        )
        await free(other_manager, "old")
        copy = await other_calls.admit_copy(*pod("new"))
        for ring in timers:
            ring()
        return copy, await original

    assert asyncio.run(story()) == (None, None)


@in_either_mode
@pytest.mark.parametrize("is_copy_first", [False, True])
def test_a_refusal_does_not_wait_once_the_copy_has_refused(
    full_replica, monkeypatch, fails_closed_after_s, is_copy_first
):
    monkeypatch.setattr(paired_calls, "COPY_WITHIN_S", 600)  # longer than any test may take

    async def story():
        _, calls = await full_replica()
        original = calls.admit_original(*pod("new"), fails_closed_after_s)
        copy = calls.admit_copy(*pod("new"))
        return [await copy, await original] if is_copy_first else await asyncio.gather(original, copy)

    assert [refusal.rule for refusal in asyncio.run(story())] == ["max", "max"]


@in_either_mode
def test_the_original_refuses_by_itself_if_the_copy_is_never_called(full_replica, fails_closed_after_s):
    async def story():
        _, calls = await full_replica()
        return await calls.admit_original(*pod("new"), fails_closed_after_s)

    assert asyncio.run(story()).rule == "max"


@in_either_mode
def test_room_that_comes_free_after_both_calls_refused_changes_nothing(
    full_replica, monkeypatch, fails_closed_after_s
):
    async def story():
        manager, calls = await full_replica()
        timers = held_timers(monkeypatch)
        original = await after_its_first_look(
            manager, calls.admit_original(*pod("new"), fails_closed_after_s)
        )
        await free(manager, "old")
        timers.pop()()
        return await original

    assert asyncio.run(story()).rule == "max"


@pytest.mark.parametrize("hangs", [False, True])
def test_a_refusal_stands_if_the_store_then_fails(full_replica, monkeypatch, hangs):
    async def broken(_):
        await asyncio.sleep(600 * hangs)
        raise StoreError("it is gone")

    async def story():
        manager, calls = await full_replica()
        monkeypatch.setattr(paired_calls, "STORE_WITHIN_S", 0.01)
        original = await after_its_first_look(manager, calls.admit_original(*pod("new"), None))
        monkeypatch.setattr(manager.ledger, "decide", broken)
        return await original

    assert asyncio.run(story()).rule == "max"
