"""The request probe on real sockets and servers, and what the agent makes of it."""

import contextlib
import socket
import subprocess
import sys
import time

import psutil
import pytest

from harness import request_servers as servers
from harness.support import CAN_TIME_REQUESTS, SPIN, eventually, metric, need, need_program, workload
from slackwater_agent.cgroups import files
from slackwater_agent.model import latency
from slackwater_agent.model.snapshot import Workload
from slackwater_agent.probes import libbpf
from slackwater_agent.probes.maps import ProbeError
from slackwater_agent.probes.requests import RequestProbe
from slackwater_core.tiers import Tier
from slackwater_demo.agent_process import AgentProcess, free_port, toml_text

pytestmark = pytest.mark.busy
WEB = "services/web"
# Serves one connection. Each line that it reads is Python, which may use `send` and `sleep`.
OBEDIENT = """
import socket, sys
from time import sleep
peer, _ = socket.socket(fileno=int(sys.argv[1])).accept()
send = peer.sendall
if peer.family != socket.AF_UNIX:
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for line in peer.makefile():
    exec(line)
"""


@pytest.fixture
def history(sandbox):
    """A function that gives the probe's samples of WEB: from before the test, and from now."""
    try:
        probe = RequestProbe(libbpf.load("requests"), sandbox.layout["cpu"].version)
    except ProbeError as error:
        need(False, f"Linux 6.3 or later: {error}")
    sandbox.make(WEB)
    cgroup_id = files.inode(sandbox.layout["cpu"].path(WEB))
    with contextlib.closing(probe):
        probe.watch({cgroup_id: Workload(WEB, Tier.HIGH, cgroup_id)})
        first = latency.probe_sample(0, probe.totals(WEB))
        yield lambda: [first, latency.probe_sample(1, probe.totals(WEB))]


def counts(history):
    """Timed, untimed and unclear."""
    words = history()[-1].counts
    return latency.coarse_histograms(words)[0].count, *words[-2:]


@contextlib.contextmanager
def obedient(sandbox, family=socket.AF_INET):
    address = {socket.AF_INET: ("127.0.0.1", 0), socket.AF_UNIX: str(sandbox.directory / "socket")}[family]
    with socket.create_server(address, family=family) as listener, socket.socket(family) as client:
        fd = listener.fileno()
        command = [sys.executable, "-IS", "-c", OBEDIENT, str(fd)]
        server = psutil.Process(sandbox.spawn(WEB, command, pass_fds=[fd]).pid)
        client.connect(listener.getsockname())
        if family != socket.AF_UNIX:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def tell(code, answers=1):
            client.sendall(f"{code}\n".encode())
            client.recv(answers, socket.MSG_WAITALL) if answers else None
            time.sleep(0.002)
            while answers and server.status() == psutil.STATUS_RUNNING:  # the probe sees a send after we do
                time.sleep(0.001)

        yield tell


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_request_lasts_from_its_arrival_until_its_answers_last_send(sandbox, history, family):
    with obedient(sandbox, family) as tell:
        began_s = time.monotonic()
        for _ in range(20):
            tell("sleep(0.004); send(b'a'); sleep(0.001); send(b'b')", answers=2)
        elapsed_s = time.monotonic() - began_s
    timed, untimed, unclear = counts(history)
    turnarounds, queue_waits = latency.coarse_histograms(history()[-1].counts)
    assert (timed + untimed + unclear, queue_waits.count) == (20, 20)
    assert 0.005 * timed < turnarounds.sum_s < elapsed_s


@pytest.mark.guest
@pytest.mark.skipif(not CAN_TIME_REQUESTS, reason="Linux 6.3 or later")
def test_the_wait_to_be_read_counts_in_both(sandbox, history):
    with obedient(sandbox) as tell:
        tell("send(b'a'); sleep(0.3)")
        tell("send(b'a')")
    turnarounds, queue_waits = latency.coarse_histograms(history()[-1].counts)
    assert turnarounds.sum_s >= queue_waits.sum_s > 0.1


def test_pipelined_requests_fall_back_to_the_queue_wait(sandbox, history):
    with obedient(sandbox) as tell:
        for _ in range(10):
            for _ in range(2):
                tell("sleep(0.01); send(b'a')", answers=0)
            tell("send(b'a')", answers=3)
    assert latency.of_probe(history()).source == "queue_wait"


@pytest.mark.parametrize(("sends", "gap_s"), [(3, 0.04), (40, 0.004)])
def test_a_stream_is_no_answer(sandbox, history, sends, gap_s):
    with obedient(sandbox) as tell:
        tell(f"for _ in range({sends}): sleep({gap_s}); send(b'a')", answers=sends)
    assert counts(history) == (0, 0, 1)


def test_a_long_poll_is_not_timed_but_a_stall_of_a_quick_connection_is(sandbox, history):
    with obedient(sandbox) as tell:
        tell("sleep(1.05); send(b'a')")
        assert counts(history) == (0, 0, 1)
        for _ in range(110):
            tell("send(b'a')")
        tell("sleep(1.05); send(b'a')")
    eventually(lambda: sum(latency.coarse_histograms(history()[-1].counts)[0].counts[19:]) == 1)


def wait_until_it_sleeps_again(process):
    sleeps = process.num_ctx_switches().voluntary
    eventually(lambda: process.num_ctx_switches().voluntary > sleeps)


@pytest.mark.parametrize("syncs", ["no", "yes"])
def test_a_blocking_pop_is_not_timed(sandbox, history, syncs):
    """A Redis that syncs waits for the disk between the push and its answer to the pop."""
    address = servers.redis(sandbox, WEB, flags=["--appendonly", syncs, "--appendfsync", "always"])
    servers.Client(sandbox, "get", address, 0, 1).latencies_s()  # it listens now
    redis = ("127.0.0.1", int(address))
    (server,) = map(psutil.Process, sandbox.pids(WEB))
    with socket.create_connection(redis) as worker, socket.create_connection(redis) as producer:
        for done in range(0, 10, 2):
            worker.sendall(b"BRPOP jobs 0\r\n")
            eventually(lambda done=done: latency.coarse_histograms(history()[-1].counts)[1].count > done)
            time.sleep(0.01)
            wait_until_it_sleeps_again(server)  # until then it only waits for a CPU, which is timed
            producer.sendall(b"LPUSH jobs a\r\n")
            assert producer.recv(99)
            assert worker.recv(99)
    eventually(lambda: sum(counts(history)) == 10)
    assert counts(history)[0] <= 5
    assert counts(history)[1] >= 3  # once it is a habit, it costs the service's other requests nothing


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_request_that_its_client_gives_up_on_is_not_lost(sandbox, history, family):
    with obedient(sandbox, family) as tell:
        tell("send(b'a')")
        tell("pass", answers=0)
        eventually(lambda: latency.coarse_histograms(history()[-1].counts)[1].count == 2)
        time.sleep(0.02)
    eventually(lambda: counts(history) == (1, 0, 1))


@pytest.mark.parametrize(("every", "are_timed"), [(2, False), (30, True)])
def test_sizes_like_those_of_a_ping_count_only_when_they_keep_coming(sandbox, history, every, are_timed):
    with obedient(sandbox) as tell:
        for at in range(90):
            size = 17 if at % every else 9
            tell(f"send({size:2} * b'a')".ljust(30 if at % every != 0 else 16), answers=size)
    assert (counts(history)[0] > 45) == are_timed


@pytest.mark.parametrize("is_unix", [False, True])
def test_a_services_own_calls_are_not_its_requests(sandbox, history, is_unix):
    address = servers.redis(sandbox, None, is_unix)
    eventually(lambda: len(servers.Client(sandbox, "get", address, 0.3, 500, cgroup=WEB).latencies_s()) > 20)
    assert not any(history()[-1].counts)


@pytest.mark.parametrize("protocol", ["grpc", "grpc-multiplexed"])
def test_grpc_is_right_or_has_no_turnaround(sandbox, history, protocol):
    address = servers.sleeper(sandbox, WEB, 0.005, "grpc")
    found = eventually(  # a figure takes ten requests
        lambda: (
            servers.Client(sandbox, protocol, address, 1, 100).latencies_s() and latency.of_probe(history())
        )
    )
    assert found.source == "queue_wait" or (protocol == "grpc" and found.window.p90_s > 0.005)


def test_each_request_to_nginx_with_tls_is_counted_once(sandbox, history):
    requests = len(
        servers.Client(sandbox, "https", servers.nginx(sandbox, WEB, True), 0.5, 200).latencies_s()
    )
    assert requests <= sum(counts(history)) <= requests + 3  # and the handshake


def test_the_agent_shows_a_missed_objective_that_batch_did_not_cause(sandbox):
    rules = [{"cgroup": WEB, "tier": "high", "latency_p99": "10ms"}, {"cgroup": "batch/*", "tier": "low"}]
    address = servers.sleeper(sandbox, WEB, 0.03)
    agent = AgentProcess(sandbox, rules=rules).start()
    assert workload(agent, WEB)["latency"]["p99_seconds"] is None
    servers.Client(sandbox, "lines", address, 60, 25)

    def explained():
        """One unclear request puts the queue wait in the turnaround's place, for up to ten seconds."""
        web = workload(agent, WEB)
        return "not caused by" in (web["evidence"] or "") and web["latency"]["source"] == "turnaround" and web

    found = eventually(explained, 45)
    assert ("latency" in found["degraded"], found["culprit"]) == (True, None)
    assert found["latency"]["objective_seconds"] == 0.01
    assert found["latency"]["p99_seconds"] > 0.03
    assert metric(agent, "slackwater_workload_degraded", workload=WEB, signal="latency") == 1
    assert metric(agent, "slackwater_latency_objective_seconds", workload=WEB) == 0.01
    assert metric(agent, "slackwater_request_seconds_bucket", workload=WEB, tier="high", le="0.016384") == 0
    for name in ("request_seconds", "request_queue_seconds"):
        assert metric(agent, f"slackwater_{name}_count", workload=WEB, tier="high") >= 10


def test_a_service_that_no_rule_names_is_watched_and_batch_that_serves_is_not(sandbox):
    for cgroup in ("other/[db]", "batch/a"):
        servers.Client(sandbox, "get", servers.redis(sandbox, cgroup), 60, 100)
    sandbox.make("other/idle")
    agent = AgentProcess(sandbox).start()
    assert eventually(lambda: workload(agent, "other/[db]").get("latency"))["objective_seconds"] is None
    tiers = {one["name"]: one["tier"] for one in agent.status()["workloads"]}
    assert (tiers, workload(agent, "batch/a")["latency"]) == ({"other/[db]": "high", "batch/a": "low"}, None)


@pytest.mark.guest
def test_a_service_that_waits_on_its_own_limit_gets_a_burst_if_it_asks(sandbox):
    cpu = sandbox.layout["cpu"]
    names = ("services/asks", "services/other")
    for name in names:
        sandbox.spawn(name, SPIN)
        sandbox.limit_cpu(name, 0.1)

    def bursts_us():
        return [
            files.read_int(cpu.path(name, ("cpu.cfs_burst_us", "cpu.max.burst")[cpu.version - 1]))
            for name in names
        ]

    rules = [{"cgroup": names[0], "tier": "high", "cpu_burst": True}, {"cgroup": names[1], "tier": "high"}]
    agent = AgentProcess(sandbox, rules=rules).start()
    eventually(lambda: bursts_us() == [5000, 0])
    assert (agent.stop(), bursts_us()) == (0, [0, 0])


@pytest.mark.guest
def test_a_services_memory_request_is_protected_or_the_agent_says_why_not(sandbox):
    memory = sandbox.layout["memory"]
    for name in ("services/a/container", "services/b", "services/c"):
        sandbox.make(name)
    asks = {"tier": "high", "memory_request": "64Mi", "protect_memory": True}
    agent = AgentProcess(sandbox, rules=[{"cgroup": "services/[ab]", **asks}])
    if memory.version == 1:
        agent.start()
        eventually(
            lambda: "protect_memory has no effect: cgroup v1 has no memory.low" in agent.status()["warnings"]
        )
        return

    def lows_mib():
        names = ("services", "services/a", "services/a/container", "services/b", "services/c")
        return [files.read_int(memory.path(name, "memory.low")) >> 20 for name in names]

    files.write(memory.path("services/b", "memory.low"), str(100 << 20))
    files.write(memory.path("services", "memory.low"), str(100 << 20))
    agent.start()
    eventually(lambda: lows_mib() == [228, 64, 64, 100, 0])
    assert (agent.stop(), lows_mib()) == (0, [100, 0, 0, 100, 0])


def test_a_services_own_histogram_or_a_query_takes_the_probes_place(sandbox):
    """Prometheus is the service, whose page has a histogram of the requests for that page."""
    url = f"http://127.0.0.1:{free_port()}"
    (sandbox.directory / "empty.yaml").touch()
    flags = ["--config.file=empty.yaml", f"--web.listen-address={url.removeprefix('http://')}"]
    sandbox.spawn("services/page", [need_program("prometheus"), *flags], stderr=subprocess.DEVNULL)
    for name in ("asked", "wrong"):
        sandbox.make(f"services/{name}")
    query = 'label_replace(vector(0.25), "a", "services/asked", "", "") and on (a) '
    query += 'label_replace(vector(0), "a", "$workload", "", "")'
    sources = [
        {
            "service": "*/page",
            "url": f"{url}/metrics",
            "histogram": "prometheus_http_request_duration_seconds",
        },
        {"service": "*/asked", "url": url, "query": query},
        {"service": "*/wrong", "url": f"{url}/metrics", "histogram": "no_such_seconds"},
    ]
    rules = [{"cgroup": "services/*", "tier": "high", "latency_p99": "200ms"}]
    agent = AgentProcess(sandbox, rules=rules)
    agent.config.write_text(agent.config.read_text() + toml_text({"latency_sources": sources}))
    agent.start()
    eventually(lambda: workload(agent, "services/asked")["degraded"] == ["latency"], 60)
    assert workload(agent, "services/asked")["latency"]["p99_seconds"] == 0.25
    eventually(lambda: workload(agent, "services/page")["latency"]["source"] == "histogram", 60)
    warning = "services/wrong has no latency figure: the page has no no_such_seconds_bucket"
    eventually(lambda: warning in agent.status()["warnings"])
    assert workload(agent, "services/wrong")["latency"]["p99_seconds"] is None
