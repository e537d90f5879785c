"""What the agent costs on a busy node, with probes on and a coordinator connected, beside node_exporter."""

import argparse
import contextlib
import http.client
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from bench.fleet.process import CoordinatorProcess
from bench.loads import SPIN, python
from slackwater_agent.cgroups.bandwidth import read_bandwidth
from slackwater_agent.demo.agent_process import AgentProcess, free_port
from slackwater_agent.demo.sandbox import Sandbox

MIB = 1 << 20
TIERS = {"services": "high", "nearline": "medium", "batch": "low"}
PARENTS = ["services"] * 12 + ["nearline"] * 3 + ["batch"] * 5
REQUESTS = {"cpu_request": "1m", "memory_request": "1Mi"}
JOB_EVERY_S = 10
SCRAPES = 11
# Perl, since thousands of them must fit: sleeps about as long as its argument says, then uses some memory.
WAKE = 'while (1) { select undef, undef, undef, $ARGV[0] * (0.5 + rand); $x = "x" x rand 2e4; undef $x }'
ACTIVE, RESTING = (["perl", "-e", WAKE, pause_s] for pause_s in ("0.6", "10"))
SWELL = python(  # a load that keeps the quota moving
    "import math, time\nwhile True:\n now = time.monotonic(); share = 0.35 + 0.3 * math.sin(now)\n"
    " while time.monotonic() < now + 0.02 * share: pass\n time.sleep(0.02 * (1 - share))"
)


class Cost(NamedTuple):
    cores: float
    resident_mib: float
    scrape_s: float
    series: int


def populate(sandbox: Sandbox, count: int) -> None:
    """Half wake in every second, and the rest every ten. A third run in a child cgroup, as pods do."""
    sandbox.spawn("services/swell", SWELL)
    sandbox.spawn("batch/spin", SPIN)
    sandbox.spawn("batch/job0", ACTIVE)
    for number in range(3, count):
        name = f"{PARENTS[number // 2 % len(PARENTS)]}/w{number}" + "/main" * (number % 3 == 0)
        sandbox.spawn(name, ACTIVE if number % 2 else RESTING)


def turnover(sandbox: Sandbox) -> Iterator[None]:
    """Each step takes JOB_EVERY_S, in which a job ends and another starts."""
    for number in itertools.count():
        time.sleep(JOB_EVERY_S / 2)
        sandbox.remove(f"batch/job{number}")
        time.sleep(JOB_EVERY_S / 2)
        sandbox.spawn(f"batch/job{number + 1}", ACTIVE)
        yield


def own_cpu_s(pid: int) -> float:
    """From the clock that clock_getcpuclockid(3) names: it counts nanoseconds, and /proc hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_s(process: psutil.Process) -> float:
    """With its helpers, living and ended."""
    times = process.cpu_times()
    living_s = sum(sum(helper.cpu_times()[:2]) for helper in process.children(recursive=True))
    return own_cpu_s(process.pid) + times.children_user + times.children_system + living_s


def scrape(port: int) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read()


def cost(process: psutil.Process, port: int, cores: float) -> Cost:
    """`cores` is what it uses between scrapes, and is taken off what it uses during one."""
    costs_s, peak_bytes = [], 0
    for _ in range(SCRAPES):
        time.sleep(0.7)
        began_s, before_s = time.monotonic(), own_cpu_s(process.pid)
        page = scrape(port)
        costs_s.append(own_cpu_s(process.pid) - before_s - cores * (time.monotonic() - began_s))
        family = (process, *process.children(recursive=True))
        peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
    series = sum(not line.startswith(b"#") for line in page.splitlines())
    return Cost(cores, peak_bytes / MIB, statistics.median(costs_s), series)


def first_limit_s(sandbox: Sandbox, agent: AgentProcess, cgroup: str) -> float:
    cpu, began_s = sandbox.layout["cpu"], time.monotonic()
    agent.start(wait=False)
    while not read_bandwidth(cpu.path(cgroup), cpu.version).cores:
        if agent.process.poll() is not None:
            raise RuntimeError(f"the agent did not start: {agent.log.read_text()[-2000:]}")
        time.sleep(0.01)
    return time.monotonic() - began_s


def check(agent: AgentProcess, count: int) -> None:
    status = agent.status()
    if not (status["probes"]["runqueue"] and status["probes"]["memory_stall"]):
        raise RuntimeError(f"the probes are not loaded: {agent.logged('probe_absent')}")
    if not status["coordinator"]["reports_delivered"] or abs(len(status["workloads"]) - count) > 1:
        raise RuntimeError(f"{len(status['workloads'])} workloads, and {status['coordinator']}")
    if degraded := len(agent.logged("degraded")):
        print(f"services were degraded {degraded} times, so the agent read them more often", file=sys.stderr)


def measure(count: int, seconds: int, layouts: dict[str, bool]) -> Iterator[tuple[str, Cost, float | None]]:
    with Sandbox(max(1024, 2 * count) * MIB) as sandbox, CoordinatorProcess(sandbox.directory) as coordinator:
        coordinator.start()
        port = free_port()
        command = ["prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}"]
        exporter = psutil.Process(sandbox.spawn(None, command, stderr=subprocess.DEVNULL).pid)
        populate(sandbox, count)
        rules = [{"cgroup": f"{parent}/*", "tier": tier, **REQUESTS} for parent, tier in TIERS.items()]
        steps = turnover(sandbox)
        for label, bind_parent in layouts.items():
            sections = {"agent": {"coordinator": coordinator.grpc}, "cpu": {"bind_parent": bind_parent}}
            agent = AgentProcess(sandbox, sections, rules)
            start_s = first_limit_s(sandbox, agent, "batch" if bind_parent else "batch/spin")
            time.sleep(3)
            both = (psutil.Process(agent.process.pid), exporter)
            began_s, before_s = time.monotonic(), list(map(cpu_s, both))
            for _ in range(max(1, seconds // JOB_EVERY_S)):
                next(steps)
            elapsed_s = time.monotonic() - began_s
            cores = [(cpu_s(one) - then_s) / elapsed_s for one, then_s in zip(both, before_s, strict=True)]
            yield label, cost(both[0], agent.port, cores[0]), start_s
            check(agent, count)
            agent.stop()
        yield "node_exporter", cost(exporter, port, cores[1]), None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.overhead", description=__doc__)
    parser.add_argument("--workloads", type=int, nargs="+", default=[250, 2500])
    parser.add_argument("--seconds", type=int, default=30, help="for each row")
    options = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} CPUs, Linux {os.uname().release}\n")
    print("| Workloads | | CPU, % of a core | Resident, MiB | Scrape, ms of CPU | Series | First limit, s |")
    print("|---|---|---|---|---|---|---|")
    layouts = {"agent": True, "agent, a quota for each job": False}
    for count in options.workloads:
        for label, found, start_s in measure(count, options.seconds, layouts):
            cells = [f"{count:,}", label, f"{100 * found.cores:.2f}", f"{found.resident_mib:.0f}"]
            cells += [
                f"{1000 * found.scrape_s:.0f}",
                f"{found.series:,}",
                f"{start_s:.2f}" if start_s else "",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
        layouts = {"agent": True}  # the larger nodes only show how it grows


if __name__ == "__main__":
    main()
