"""What the agent does with the files of cgroup v2, and with the probes on this kernel."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from harness.support import (
    MIB,
    SLEEP,
    SPIN,
    cores_used,
    eventually,
    metric,
    settings_of_tree,
    slackwater,
    workload,
)
from slackwater_agent.cgroups import files
from slackwater_demo import hog
from slackwater_demo.agent_process import RULES, AgentProcess
from slackwater_demo.memory_scene import start_hog, wait_until_full
from tests.guest.inside.machine import sh, thorough

pytestmark = pytest.mark.guest

PINNED_SPIN = ["taskset", "-c", "1", *SPIN]
PATIENCE_S = 60


def read(sandbox, path):
    return files.read(f"{sandbox.root}/{path}")


def quota_cores(sandbox, cgroup):
    quota, _, period = (read(sandbox, f"{cgroup}/cpu.max") or "max").partition(" ")
    return float("inf") if quota == "max" else int(quota) / int(period)


def sparse_file(sandbox, size_mib):
    """Reading it fills the page cache, without waiting for the emulated disk."""
    path = sandbox.directory / "sparse"
    with path.open("wb") as file:
        file.truncate(size_mib * MIB)
    return path


def contend(sandbox):
    """Batch that priority cannot hold back, since it rides on its parent's weight. Returns the rules."""
    sandbox.spawn("services/web", PINNED_SPIN)
    sandbox.make("mixed/other")
    sandbox.spawn("mixed/job", PINNED_SPIN)
    files.write(f"{sandbox.root}/mixed/cpu.weight", "1000")
    return [*RULES, {"cgroup": "mixed/job", "tier": "low"}]


def test_both_probes_count_and_tell_a_services_own_limits_apart(sandbox):
    sandbox.make("services/capped")
    sandbox.limit_cpu("services/capped", 0.02)  # less than one time slice, so each wait is on the limit
    sandbox.spawn("services/capped", ["taskset", "-c", "0", *SPIN])
    sandbox.make("services/reader")
    sandbox.limit_memory("services/reader", 16 * MIB)
    reading = f"while :; do cat {sparse_file(sandbox, 32)} >/dev/null; sleep 0.5; done"
    sandbox.spawn("services/reader", ["sh", "-c", reading])
    agent = AgentProcess(sandbox, {"response": {"last_step": "report"}}, contend(sandbox)).start()
    status = agent.status()
    assert status["cgroup_version"] == 2
    assert (status["probes"]["runqueue"], status["probes"]["memory_stall"]) == ("libbpf", "libbpf")

    eventually(lambda: workload(agent, "services/web")["culprit"] == "mixed/job", PATIENCE_S)
    eventually(lambda: workload(agent, "services/capped")["self_limited"] == ["cpu"])
    eventually(lambda: "memory" in workload(agent, "services/reader")["self_limited"])
    assert workload(agent, "services/capped")["culprit"] is None

    scraped = agent.get("/metrics")[1]  # once, so that both are from the same survey

    def share_of_own_limit(name):
        own_s, all_s = (
            float(re.search(rf'(?m)^slackwater_runqueue_{series}{{.*"{name}".*}} (.*)', scraped)[1])
            for series in ("own_limit_seconds_total", "wait_seconds_sum")
        )
        return own_s / all_s

    assert share_of_own_limit("services/capped") > 0.5
    assert share_of_own_limit("services/web") == 0
    stalls = "slackwater_memory_stall_seconds_count"
    assert metric(agent, stalls, workload="services/reader", kind="limit") > 0
    assert metric(agent, stalls, workload="services/web", kind="limit") == 0


def test_without_probes_psi_tells_who_suffers(sandbox):
    sandbox.make("services/capped")
    sandbox.limit_cpu("services/capped", 0.1)
    sandbox.spawn("services/capped", SPIN)
    sections = {"agent": {"probes": "off"}, "response": {"last_step": "report"}}
    agent = AgentProcess(sandbox, sections, contend(sandbox)).start()
    assert agent.status()["probes"]["runqueue"] is None
    eventually(lambda: workload(agent, "services/web")["degraded"] == ["cpu_pressure"], PATIENCE_S)
    eventually(lambda: workload(agent, "services/capped")["self_limited"] == ["cpu"])
    assert workload(agent, "services/capped")["degraded"] == []
    assert metric(agent, "slackwater_runqueue_wait_seconds_count", workload="services/web") is None
    sandbox.kill("mixed/job")
    sandbox.kill("services/capped")
    eventually(lambda: workload(agent, "services/web")["degraded"] == [], PATIENCE_S)


@pytest.mark.parametrize("ending", [pytest.param("SIGTERM", marks=thorough), "SIGKILL"])
def test_the_cpu_controller_is_enabled_for_quota_and_priority_and_all_is_put_back(sandbox, ending):
    for cgroup in ("batch/one", "batch/two"):
        sandbox.spawn(cgroup, SPIN)
    sandbox.spawn("nearline/job", SLEEP)
    for parent in ("batch", "nearline", ""):
        files.write(f"{sandbox.root}/{parent}/cgroup.subtree_control", "-cpu")
    before = settings_of_tree(sandbox)
    assert read(sandbox, "batch/cpu.max") is None
    eventually(lambda: cores_used(sandbox, "batch", seconds=1)[0] > 1)

    rules = [*RULES, {"cgroup": "nearline/*", "tier": "medium"}]
    agent = AgentProcess(sandbox, {"cpu": {"host_quota": "500m"}}, rules).start()
    eventually(lambda: quota_cores(sandbox, "batch") <= 0.5)
    eventually(lambda: 0.1 < cores_used(sandbox, "batch")[0] < 0.7)  # a stall of the emulator counts as use
    assert (read(sandbox, "batch/cpu.idle"), read(sandbox, "nearline/cpu.weight")) == ("1", "10")
    assert read(sandbox, "batch/memory.high") != "max"
    assert agent.logged("write_failed") == []

    if ending == "SIGTERM":
        assert agent.stop() == 0
    else:
        agent.process.kill()
        agent.process.wait()
        assert quota_cores(sandbox, "batch") <= 0.5
        assert slackwater("restore", "--config", agent.config).returncode == 0
    assert settings_of_tree(sandbox) == before


def test_an_owners_weight_and_burst_come_back_and_keep_the_controller_enabled(sandbox):
    sandbox.spawn("batch/job", SPIN)
    sandbox.spawn("other/job", SLEEP)
    for file, value in {"cpu.weight": "250", "cpu.max": "75000 50000", "cpu.max.burst": "60000"}.items():
        files.write(f"{sandbox.root}/batch/{file}", value)
    sandbox.make("other/unclassified")
    files.write(f"{sandbox.root}/other/cgroup.subtree_control", "-cpu")
    before = settings_of_tree(sandbox)
    rules = [*RULES, {"cgroup": "other/job", "tier": "low"}]
    agent = AgentProcess(sandbox, {"cpu": {"host_quota": "500m"}}, rules).start()
    eventually(lambda: quota_cores(sandbox, "batch") <= 0.5 and read(sandbox, "other/job/cpu.idle") == "1")
    assert read(sandbox, "batch/cpu.max").endswith(" 50000")
    sandbox.limit_cpu("other/unclassified", 0.25)
    assert agent.stop() == 0
    after = settings_of_tree(sandbox)
    assert all(after[path] == value for path, value in before.items() if "/batch/" in path)
    assert quota_cores(sandbox, "other/unclassified") == 0.25
    assert (read(sandbox, "other/job/cpu.idle"), quota_cores(sandbox, "other/job")) == ("0", float("inf"))


def test_page_cache_is_reclaimed_and_bounded_and_only_held_memory_is_evicted(sandbox):
    def usage_mib():
        return int(read(sandbox, "batch/memory.current")) / MIB

    def start_slow_hog(cgroup, size_mib, *more):
        return sandbox.spawn(cgroup, [sys.executable, "-I", "-S", hog.__file__, str(size_mib), "50", *more])

    reader = sandbox.spawn(
        "batch/reader", ["sh", "-c", f"cat {sparse_file(sandbox, 400)} >/dev/null; sleep 600"]
    )
    eventually(lambda: usage_mib() > 400, PATIENCE_S)
    agent = AgentProcess(sandbox, {"memory": {"host_quota": "256Mi"}, "eviction": {"grace": "1s"}}).start()
    eventually(lambda: usage_mib() < 256, PATIENCE_S)
    eventually(lambda: (files.read_int(f"{sandbox.root}/batch/memory.high") or sys.maxsize) <= 256 * MIB)
    assert agent.logged("reclaim")
    assert agent.logged("evict") == []
    assert read(sandbox, "batch/memory.max") == "max"

    stubborn = start_slow_hog("batch/hog", 140, "stubborn")
    eventually(lambda: files.counter(read(sandbox, "batch/hog/memory.stat"), "anon") > 140 * MIB, PATIENCE_S)
    service = start_slow_hog("services/web", 120)
    assert stubborn.wait(PATIENCE_S) == -9
    eventually(lambda: agent.logged("evicted"))
    assert [line["workload"] for line in agent.logged("evict")] == ["batch/hog"]
    assert (service.poll(), reader.poll()) == (None, None)
    assert files.counter(read(sandbox, "memory.events"), "oom_kill") == 0


def test_a_culprit_is_paused_and_the_guardian_resumes_it_when_the_agent_dies(sandbox):
    sections = {"degraded": {"runqueue_p99": "1ms"}, "response": {"pause_limit": "5m"}}
    agent = AgentProcess(sandbox, sections, contend(sandbox)).start()
    eventually(lambda: "frozen 1" in read(sandbox, "mixed/job/cgroup.events"), PATIENCE_S)
    agent.process.kill()
    eventually(lambda: "frozen 0" in read(sandbox, "mixed/job/cgroup.events"))
    assert quota_cores(sandbox, "mixed/job") < 0.2


def test_in_a_cgroup_namespace_its_root_is_the_host(sandbox):
    sandbox.spawn("batch/outside", SLEEP)
    sandbox.make("box")
    sandbox.limit_cpu("box", 1)
    sandbox.limit_memory("box", 512 * MIB)
    agent = AgentProcess(sandbox, {"agent": {"cgroup_root": "/sys/fs/cgroup"}, "cpu": {"host_quota": "50%"}})
    inside = (
        "umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && mkdir /sys/fs/cgroup/agent && "
        f"echo $$ >/sys/fs/cgroup/agent/cgroup.procs && exec {shlex.join(agent.command)}"
    )
    enter = f'echo $$ >{sandbox.root}/box/cgroup.procs && exec unshare --cgroup --mount sh -c "$0"'
    agent.command = ["sh", "-c", enter, inside]
    agent.start()
    assert Path(f"/proc/{agent.process.pid}/ns/cgroup").readlink() != Path("/proc/self/ns/cgroup").readlink()
    sandbox.spawn("box/batch/job", SPIN)
    eventually(lambda: quota_cores(sandbox, "box/batch") <= 0.5)
    eventually(lambda: metric(agent, "slackwater_runqueue_wait_seconds_count", workload="batch/job"))
    status = agent.status()
    assert (status["cpu"]["capacity_cores"], status["memory"]["capacity_bytes"]) == (1, 512 * MIB)
    assert [entry["name"] for entry in status["workloads"]] == ["batch/job"]
    assert read(sandbox, "batch/cpu.idle") == "0"
    assert agent.stop() == 0
    assert (read(sandbox, "box/batch/cpu.idle"), quota_cores(sandbox, "box/batch")) == ("0", float("inf"))


def test_compaction_is_a_kind_of_its_own(sandbox):
    """Only here: asking for it is a write to the whole machine's settings."""
    sandbox.make("services/web")
    agent, stalls = AgentProcess(sandbox).start(), "slackwater_memory_stall_seconds_count"
    sandbox.spawn("services/web", ["sh", "-c", "echo 1 >/proc/sys/vm/compact_memory"]).wait()
    eventually(lambda: metric(agent, stalls, workload="services/web", kind="compaction"))
    assert [metric(agent, stalls, workload="services/web", kind=kind) for kind in ("direct", "limit")] == [
        0,
        0,
    ]


@thorough
def test_reclaim_takes_page_cache_and_never_swaps(sandbox):
    """Only here: swap is the whole machine's."""
    swap = sandbox.directory / "swap"
    sh(f"fallocate -l 200M {swap}; chmod 600 {swap}; mkswap {swap}; swapon {swap}")
    try:
        holder = start_hog(sandbox, "batch/holder", 100, 4000)
        assert wait_until_full(holder, 120)
        # Past the quota: with the multi-generational LRU, no amount of reading makes a cache active.
        sandbox.spawn("batch/reader", ["sh", "-c", f"cat {sparse_file(sandbox, 120)} >/dev/null; sleep 600"])
        eventually(lambda: int(read(sandbox, "batch/memory.current")) > 220 * MIB)
        agent = AgentProcess(sandbox, {"memory": {"host_quota": "170Mi"}}).start()
        eventually(lambda: agent.logged("reclaim"))
        # Not 85% of it: with swap, the first tick that finds batch within its quota stops the helper.
        eventually(lambda: int(read(sandbox, "batch/memory.current")) <= 170 * MIB)
        eventually(lambda: read(sandbox, "batch/memory.swap.max") == "max")
        assert read(sandbox, "batch/memory.swap.current") == "0"
    finally:
        sandbox.kill("")
        sh(f"swapoff {swap}")
