"""A job that the agent holds back has a lock that a service needs."""

import contextlib
import fcntl
import itertools
import signal

import psutil

from harness.faults import signal_all
from harness.loads import VICTIM, cpu_harm, on_cpu, python
from harness.support import escalates, eventually, wait_for_ticks
from slackwater_agent.cgroups import files
from slackwater_agent.discovery.workloads import discover
from slackwater_agent.model.snapshot import Focus
from slackwater_agent.sensors.file_locks import LockWatch
from slackwater_agent.settings_file import SettingsFile
from slackwater_core.settings import build
from slackwater_demo.agent_process import RULES
from tests.host.test_crashes import STRICT, is_frozen

# The service takes the lock for each request. The job takes it when it is told to, and keeps it.
SERVICE = """
import fcntl, random, time
file = open("lock", "w")
while True:
    time.sleep(random.uniform(0.001, 0.009))
    {take}
    sum(range(5000))
    fcntl.flock(file, fcntl.LOCK_UN)
"""
WAITING = "fcntl.flock(file, fcntl.LOCK_EX)"
POLLING = """while True:
        try: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB); break
        except OSError: time.sleep(0.1)"""
HOLDER = "import fcntl, time\nfile = open('lock', 'w'); fcntl.flock(file, fcntl.LOCK_EX); time.sleep(600)"


def contended(sandbox, take, sections):
    agent = cpu_harm(sandbox, "batch/a", sections)
    eventually(lambda: sandbox.pids(VICTIM))
    sandbox.kill(VICTIM)
    sandbox.spawn(VICTIM, on_cpu(0, python(SERVICE.format(take=take))))
    return agent.start()


def test_a_pause_ends_when_the_service_stands_still_and_cures_nothing(sandbox):
    """It polls, so the kernel lists no wait. The test takes the lock in the frozen job's stead."""
    agent = contended(sandbox, POLLING, STRICT)
    escalates(agent, lambda: is_frozen(sandbox, "batch/a"))
    with (sandbox.directory / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "stands still" in eventually(lambda: agent.logged("resume"))[-1]["reason"]
        eventually(lambda: not is_frozen(sandbox, "batch/a"))
    pauses = agent.logged("pause")
    wait_for_ticks(agent, 50)
    assert (agent.logged("pause"), agent.logged("evict")) == (pauses, [])


def test_a_squeezed_job_is_let_run_while_a_service_waits_for_its_file_lock(sandbox):
    agent = contended(sandbox, WAITING, STRICT | {"response": {"last_step": "squeeze"}})
    eventually(lambda: agent.logged("squeeze"))
    holder = sandbox.spawn("batch/a", python(HOLDER))

    def limit_cores():
        return agent.status()["cpu"]["limits_cores"]["batch/a"]

    (lift,) = eventually(lambda: agent.logged("lift"))
    assert (lift["workload"], lift["victim"]) == ("batch/a", VICTIM)
    eventually(lambda: limit_cores() > 0.5, 3)
    holder.kill()
    eventually(lambda: limit_cores() < 0.3)


def test_the_watch_names_the_job_and_the_service(sandbox):
    cpu, clock = sandbox.layout["cpu"], itertools.count()
    for cgroup in ("batch/a", "batch/waiter", VICTIM):
        process = sandbox.spawn(cgroup, python(HOLDER))
        eventually(lambda pid=process.pid: f" {pid} " in files.read("/proc/locks"))
    topology = discover(cpu, build(SettingsFile, {"workloads": list(RULES)}), None, lambda _: None)
    with contextlib.closing(LockWatch(cpu)) as watch:
        focus = Focus(restrained={"batch/a", "batch/waiter"})
        assert eventually(lambda: watch.waiters(topology, focus, next(clock))) == {"batch/a": VICTIM}


def test_a_paused_job_is_resumed_when_the_agent_and_all_its_children_are_killed(sandbox):
    agent = cpu_harm(sandbox, "batch/a", STRICT).start()
    escalates(agent, lambda: is_frozen(sandbox, "batch/a"))
    family = [psutil.Process(agent.process.pid), *psutil.Process(agent.process.pid).children(recursive=True)]
    assert len(family) > 1
    for number in (signal.SIGSTOP, signal.SIGKILL):
        signal_all(family, number)
    eventually(lambda: not is_frozen(sandbox, "batch/a"))
