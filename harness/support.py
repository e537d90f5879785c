"""Helpers for tests on real cgroups."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from slackwater_agent.cgroups import files
from slackwater_agent.sensors.cgroup_counters import Counters

MIB, GIB = 1 << 20, 1 << 30
STALL_S = 0.05
REPOSITORY = Path(__file__).parent.parent
KERNEL_VERSION = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
CAN_TIME_REQUESTS = KERNEL_VERSION >= (6, 3)
SLOWNESS = 8 if Path("/guest/run").exists() else 1  # the guest is emulated
SPIN = ["sh", "-c", "while :; do :; done"]
SLEEP = ["sleep", "600"]
SLACKWATER = [sys.executable, "-m", "slackwater_cli"]
# Every file that holds a setting rather than a counter.
SETTING_FILES = """
    cpu.shares cpu.weight cpu.idle cpu.cfs_quota_us cpu.cfs_period_us cpu.cfs_burst_us cpu.max cpu.max.burst
    memory.soft_limit_in_bytes memory.limit_in_bytes memory.high memory.max memory.low memory.min
    freezer.state cgroup.freeze cgroup.subtree_control cpuset.cpus cpuset.mems io.max io.weight io.bfq.weight
    blkio.weight blkio.bfq.weight blkio.throttle.read_bps_device blkio.throttle.write_bps_device
    blkio.throttle.read_iops_device blkio.throttle.write_iops_device
""".split()  # noqa: SIM905


def need(is_there, what):
    """A lane that is missing fails in CI, and elsewhere skips and says what to install."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_program(name, package=None):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    need(path, f"{name}: apt-get install {package or name}")
    return path


def eventually(condition, patience_s=20.0):
    """Waits until `condition()` is true, and returns its value. The patience is no measure of speed."""
    asked_s = time.monotonic()
    deadline_s = asked_s + patience_s * SLOWNESS
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            code = condition.__code__
            pytest.fail(f"still false after {patience_s:.0f} s: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(min(1.0, max(0.05, 3 * (time.monotonic() - asked_s))))  # asking must not hog the CPUs
        asked_s = time.monotonic()
    return value


def is_alive(process):
    """Of a `psutil.Process`, in one read, since it may be reaped between two."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def children_running(pid, word):
    """The children with that word in their command line. Others may come and go meanwhile."""
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * (word in " ".join(child.cmdline()))
    return found


def wait_for_ticks(agent, count):
    """Before asserting that the agent has not done something. Ten ticks hold one survey."""
    first = eventually(lambda: metric(agent, "slackwater_ticks_total"))
    eventually(lambda: metric(agent, "slackwater_ticks_total") >= first + count, 20 + count / 10)


def escalates(agent, condition, patience_s=60):
    """Waits for the response to a culprit to get that far.

    A stall of the whole machine during a pause rightly clears the culprit. So there is one more attempt,
    but only if the agent says that it has cleared it, and the hypervisor has taken CPU time meanwhile.
    """
    steal_s = psutil.cpu_times().steal
    deadline_s = time.monotonic() + patience_s
    may_restart = True
    while not condition():
        if time.monotonic() > deadline_s:
            pytest.fail(f"it did not get that far:\n{agent.log.read_text()[-4000:]}")
        if (
            may_restart
            and psutil.cpu_times().steal - steal_s > STALL_S
            and any("did not help" in line["reason"] for line in agent.logged("release"))
        ):
            may_restart = False
            agent.stop()
            agent.start()
            deadline_s = time.monotonic() + patience_s
        time.sleep(0.05)


def slackwater(*arguments, **options):
    return subprocess.run([*SLACKWATER, *map(str, arguments)], capture_output=True, text=True, **options)


def commands_in(script):
    """The arguments of each call of `slackwater`."""
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars="|&;>")
        words.whitespace_split, call = True, []
        for word in [*words, ";"]:
            if word[:1] not in tuple("|&;>"):
                call += [word] * bool(call or not (word == "sudo" or "=" in word))
                continue
            found += [call[1:]] * (call[:1] == ["slackwater"])
            call = []
    return found


def cores_used(sandbox, *cgroups, seconds=2.0):
    """The mean CPU use of each cgroup, all over the same time."""
    counters, start_s = Counters(sandbox.layout), time.monotonic()
    before = [counters.cpu_s(cgroup) for cgroup in cgroups]
    time.sleep(seconds)
    elapsed_s = time.monotonic() - start_s
    return [(counters.cpu_s(cgroup) - old) / elapsed_s for cgroup, old in zip(cgroups, before, strict=True)]


def settings_of_tree(sandbox):
    """Every setting of every cgroup in the sandbox."""
    directories = (path for hierarchy in sandbox.hierarchies for path in files.subtree(hierarchy.root))
    values = {
        f"{path}/{name}": files.read(f"{path}/{name}") for path in directories for name in SETTING_FILES
    }
    return {path: value for path, value in values.items() if value is not None}


def workload(agent, name):
    """Its entry in /status, or an empty one."""
    return next((entry for entry in agent.status()["workloads"] if entry["name"] == name), {})


def samples(agent, name, **labels):
    """The samples of one series in /metrics that carry these labels."""
    families = text_string_to_metric_families(agent.get("/metrics")[1])
    return [
        sample
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def metric(agent, name, **labels):
    """The one matching value, or None if the series is absent."""
    found = samples(agent, name, **labels)
    assert len(found) <= 1, found
    return found[0].value if found else None
