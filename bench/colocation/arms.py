"""The ways of sharing the machine, and the batch work to share it with."""

import contextlib
import os
from collections.abc import Callable, Iterator

from slackwater_agent.cgroups import files
from slackwater_agent.demo.agent_process import AgentProcess, Sections
from slackwater_agent.demo.sandbox import Sandbox
from slackwater_agent.demo.scene import BATCH, CPUS, Sample

OnSample = Callable[[Sample], Sample]
_WORKERS = str(2 * CPUS)
ANTAGONISTS = {
    "cpu": ("--cpu", _WORKERS),
    "bandwidth": ("--stream", _WORKERS),
    "memory": ("--vm", _WORKERS, "--vm-bytes", "1G"),
    "disk": ("--hdd", _WORKERS, "--hdd-bytes", "1G"),
    "fork": ("--fork", _WORKERS, "--fork-max", "32"),
}
BEST_EFFORT_SHARES = 2
OTHER_DELAYS = {"delay-1": "1%", "delay-3": "3%", "delay-5": "5%"}


@contextlib.contextmanager
def nothing(sandbox: Sandbox) -> Iterator[OnSample]:
    yield lambda sample: sample


@contextlib.contextmanager
def awake(sandbox: Sandbox) -> Iterator[OnSample]:
    """An empty loop on each CPU at the lowest priority there is, so that no CPU ever halts."""
    sandbox.make("awake")
    files.write(sandbox.layout["cpu"].path("awake", "cpu.idle"), "1")
    for cpu in os.sched_getaffinity(0):
        sandbox.spawn(
            "awake", ["taskset", "-c", str(cpu), "timeout", "120", "sh", "-c", "while :; do :; done"]
        )
    yield lambda sample: sample
    sandbox.remove("awake")


@contextlib.contextmanager
def kubernetes_weights(sandbox: Sandbox) -> Iterator[OnSample]:
    sandbox.set_shares(BATCH, BEST_EFFORT_SHARES)
    yield lambda sample: sample


@contextlib.contextmanager
def koordinator_rule(sandbox: Sandbox) -> Iterator[OnSample]:
    """Our re-implementation of its published rule, not its agent: each second, batch gets 65% of the
    node less the services' use, and at most 10% of the node more than before."""
    sandbox.set_shares(BATCH, BEST_EFFORT_SHARES)
    quota_cores, recent = 0.65 * CPUS, []

    def on_sample(sample: Sample) -> Sample:
        nonlocal quota_cores
        recent.append(sample.node_cores - sample.batch_cores)
        if sample.offset_s % 1 == 0:
            quota_cores = max(0.02, min(0.65 * CPUS - sum(recent) / len(recent), quota_cores + 0.1 * CPUS))
            sandbox.limit_cpu(BATCH, quota_cores)
            recent.clear()
        return sample

    sandbox.limit_cpu(BATCH, quota_cores)
    yield on_sample
    sandbox.limit_cpu(BATCH, None)


def slackwater(sections: Sections) -> Callable[[Sandbox], contextlib.AbstractContextManager[OnSample]]:
    @contextlib.contextmanager
    def arm(sandbox: Sandbox) -> Iterator[OnSample]:
        agent = AgentProcess(sandbox, sections).start()
        yield lambda sample: sample
        agent.stop()

    return arm


def fixed_quota(
    cores: float, period_ms: int
) -> Callable[[Sandbox], contextlib.AbstractContextManager[OnSample]]:
    @contextlib.contextmanager
    def arm(sandbox: Sandbox) -> Iterator[OnSample]:
        cpu, quota_us = sandbox.layout["cpu"], int(cores * period_ms * 1000)
        files.write(cpu.path(BATCH, "cpu.idle"), "1")
        if cpu.version == 1:
            files.write(cpu.path(BATCH, "cpu.cfs_period_us"), str(period_ms * 1000))
            files.write(cpu.path(BATCH, "cpu.cfs_quota_us"), str(quota_us))
        else:
            files.write(cpu.path(BATCH, "cpu.max"), f"{quota_us} {period_ms * 1000}")
        yield lambda sample: sample
        sandbox.limit_cpu(BATCH, None)

    return arm


BASELINES = {"alone": nothing, "awake": awake}
ARMS = {
    "unmanaged": nothing,
    "weights": kubernetes_weights,
    "koordinator": koordinator_rule,
    "slackwater": slackwater({}),
}
# These show why the defaults are what they are.
TUNING_ARMS = {
    "no-headroom": slackwater({"cpu": {"full_host_headroom": "0%"}}),
    "no-response": slackwater({"response": {"last_step": "report"}}),
    **{arm: slackwater({"degraded": {"batch_delay": share}}) for arm, share in OTHER_DELAYS.items()},
    "quota-100ms": fixed_quota(CPUS / 2, 100),
    "quota-10ms": fixed_quota(CPUS / 2, 10),
}
AGENT_ARMS = ("slackwater", "no-headroom", "no-response", *OTHER_DELAYS)
LABELS = {
    "alone": "alone",
    "awake": "alone, CPUs kept awake",
    "unmanaged": "unmanaged",
    "weights": "Kubernetes' weights",
    "koordinator": "Koordinator's 65% rule (re-implemented)",
    "slackwater": "Slackwater",
    "no-headroom": "Slackwater, `full_host_headroom` 0%",
    "no-response": "Slackwater, `last_step` report",
    **{arm: f"Slackwater, `batch_delay` {share}" for arm, share in OTHER_DELAYS.items()},
    "quota-100ms": "idle, half the node per 100 ms",
    "quota-10ms": "idle, half the node per 10 ms",
}
