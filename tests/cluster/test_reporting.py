"""Real coordinators, real gRPC and real agents."""

import contextlib
import math
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness.faults import signal_all
from harness.simulated_agents import report, workload
from harness.support import GIB, REPOSITORY, SPIN, eventually, is_alive, metric, slackwater
from harness.wire import Authority, Stream, nodes_of
from slackwater_core.protocol import coordinator_pb2 as wire
from slackwater_core.protocol.contract import MAX_MESSAGE_BYTES, SERVICE
from slackwater_demo.agent_process import AgentProcess
from slackwater_demo.memory_scene import start_hog
from slackwater_demo.sandbox import Sandbox

Code = grpc.StatusCode


def agent_of(sandbox, coordinator, name, **sections):
    own = {"coordinator": coordinator.grpc, "node_name": name, "labels": {"zone": "z"}}
    return AgentProcess(sandbox, {"agent": own, **sections})


def link(agent):
    return agent.status()["coordinator"]


def measured_s(coordinator, node):
    """Of its closed periods, and of the open one."""
    [series] = coordinator.get(f"/api/v1/history?kind=node&name={node}&from={time.time() - 900:.0f}")[
        "series"
    ]
    return sum(filter(None, series["seconds"])) + coordinator.get(f"/api/v1/nodes/{node}")["period_seconds"]


def credentials(files, trusted=None):
    ca, key, cert = (
        Path(path).read_bytes() for path in (trusted or files["ca"], files["key"], files["cert"])
    )
    return grpc.ssl_channel_credentials(ca, key, cert)


@contextlib.contextmanager
def refused(code, words):
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert (raised.value.code(), words in raised.value.details()) == (code, True), raised.value.details()


def test_three_agents_protect_their_nodes_while_the_coordinator_is_dead_and_then_fill_the_gap(
    root, start, store_url
):
    coordinator = start(store_url)
    with Sandbox(GIB) as first, Sandbox(GIB) as second, Sandbox(GIB) as third:
        first.spawn("batch/job", SPIN)
        boxes, quota = {"a": first, "b": second, "c": third}, {"host_quota": "500m"}
        agents = [
            agent_of(box, coordinator, name, cpu=quota).start(wait=False) for name, box in boxes.items()
        ]
        eventually(lambda: len(nodes_of(coordinator)) == 3, 60)
        began_s = time.monotonic()
        eventually(lambda: all(link(agent)["reports_delivered"] > 2 for agent in agents))
        node = coordinator.get("/api/v1/nodes/a")
        assert (node["node"]["labels"], node["workloads"][0]["tier"]) == ({"zone": "z"}, "low")

        def batch_is_no_load():  # on a busy machine, the job gets little CPU in some seconds
            now = coordinator.get("/api/v1/nodes/a")
            return now["workloads"][0]["cpu_cores"] > 0.1 > now["node"]["cpu_usage_cores"]

        eventually(batch_is_no_load)
        coordinator.stop(signal.SIGKILL)
        first.spawn("services/web", SPIN)
        eventually(lambda: agents[0].status()["cpu"]["low_quota_cores"] < 0.2)
        eventually(
            lambda: all(link(agent)["reports_waiting"] and not link(agent)["connected"] for agent in agents)
        )
        assert metric(agents[0], "slackwater_coordinator_connected") == 0
        time.sleep(2)
        coordinator.start()
        assert set(nodes_of(coordinator)) == set(boxes)  # from the store, before any has come back
        elapsed_s = time.monotonic() - began_s
        eventually(lambda: all(link(agent)["connected"] for agent in agents))
        for name in boxes:  # were the gap lost, this would come true only that much later
            eventually(
                lambda name=name: (
                    measured_s(coordinator, name) >= max(elapsed_s, time.monotonic() - began_s - 2.5)
                )
            )
        assert [agent.stop() for agent in agents] == [0, 0, 0]
        assert all(line.startswith("{") for line in agents[0].log.read_text().splitlines())


def test_a_kill_loses_no_acknowledged_report(start, store_url):
    coordinator, acknowledged = start(store_url), {}
    first_s = time.time() // 300 * 300 - 250 * 300

    def send_periods(name):
        stream = Stream(coordinator, name)
        with contextlib.suppress(grpc.RpcError):
            for count in range(1, 250):
                assert not stream.send(report(first_s + 300 * count, count, final=True)).refusals
                acknowledged[name] = count

    senders = [threading.Thread(target=send_periods, args=[f"n{at}"]) for at in range(4)]
    for sender in senders:
        sender.start()
    eventually(lambda: len(acknowledged) == 4 and min(acknowledged.values()) > 40)
    main = psutil.Process(coordinator.process.pid)
    signal_all([*main.children(), main], signal.SIGKILL)
    for sender in senders:
        sender.join()
    coordinator.stop(signal.SIGKILL)
    coordinator.start()

    def cores(name):
        [series] = coordinator.get(f"/api/v1/history?kind=node&name={name}&from={first_s + 300:.0f}")[
            "series"
        ]
        return series["cpu_cores"][: acknowledged[name]]

    eventually(lambda: all(cores(name) == list(range(1, count + 1)) for name, count in acknowledged.items()))


def test_nothing_is_acknowledged_while_postgres_is_down_and_all_heals(start, postgres, postgres_url):
    coordinator = start(postgres_url)
    stream = Stream(coordinator, "a")
    stream.report(1)
    health = health_pb2_grpc.HealthStub(stream.channel)

    def is_serving():
        answer = health.Check(health_pb2.HealthCheckRequest(service=SERVICE))
        return answer.status == answer.SERVING

    assert is_serving()
    postgres.crash()
    try:
        with refused(Code.UNAVAILABLE, "cannot write to its store"):
            stream.report(2)
        eventually(lambda: not is_serving())
        assert [coordinator.ask("GET", path)[0] for path in ("/healthz", "/readyz", "/api/v1/nodes")] == [
            200,
            503,
            200,
        ]
    finally:
        postgres.start()
    eventually(lambda: is_serving() and coordinator.ask("GET", "/readyz")[0] == 200)
    Stream(coordinator, "a").report(3)
    eventually(lambda: nodes_of(coordinator)["a"]["cpu_usage_cores"] == 3)


def test_what_is_wrong_is_refused_with_a_reason(start):
    coordinator, now_s = start(coordinator={"max_nodes": 2}), time.time()
    stream = Stream(coordinator, "a")
    bad = {
        "cpu_cores of a tier is nan": report(now_s, math.nan),
        "cpu_cores of w is inf": report(now_s, 1, [workload("w", math.inf)]),
        "cpu_request_cores of w is -1": report(now_s, 1, departed=[workload("w", 1, cpu_request_cores=-1)]),
        "the clock was far off": report(now_s + 3600, 1),
        "unprintable": report(now_s, 1, [workload("a\0b", 1)]),
        "two workloads have one name": report(now_s, 1, [workload("w", 1)] * 2),
        "more than 2500 workloads": report(now_s, 1, [workload(str(at), 1) for at in range(2501)]),
        "must be more than 0": report(now_s, 1, capacity_cores=0),
    }
    answer = stream.send(*bad.values(), report(now_s, 5))
    assert [refusal.index for refusal in answer.refusals] == list(range(len(bad)))
    assert all(words in refusal.reason for words, refusal in zip(bad, answer.refusals, strict=True)), answer
    assert answer.policy.report_interval_seconds == 1
    eventually(lambda: nodes_of(coordinator).get("a", {}).get("cpu_usage_cores") == 5)
    with refused(Code.FAILED_PRECONDITION, "clock is 10m behind"):
        Stream(coordinator, "b").send(report(now_s - 600, 1), sent_unix_seconds=time.time() - 600)
    with refused(Code.FAILED_PRECONDITION, "clock"):
        Stream(coordinator, "b").send(sent_unix_seconds=math.nan)
    with refused(Code.RESOURCE_EXHAUSTED, "larger than max"):
        Stream(coordinator, "b").send_bytes(bytes(MAX_MESSAGE_BYTES + 1))
    with refused(Code.INVALID_ARGUMENT, "not an AgentMessage"):
        Stream(coordinator, "b").send_bytes(b"\xff\xff")
    with refused(Code.INVALID_ARGUMENT, "not a valid node name"):
        Stream(coordinator, "").report(1)
    twin, other = Stream(coordinator, "a"), Stream(coordinator, "b")
    twin.report(1), other.report(1)
    with refused(Code.ABORTED, "another agent reports as 'a'"):
        stream.report(1)
    with refused(Code.RESOURCE_EXHAUSTED, "max_nodes"):
        Stream(coordinator, "c").report(1)
    with refused(Code.PERMISSION_DENIED, "may not report for 'b'"):
        twin.send(node="b")
    eventually(
        lambda: any(
            "nan" in one["reason"] for one in coordinator.get("/api/v1/events?kind=refused")["events"]
        )
    )


def test_with_tls_an_agent_reports_only_for_its_own_node_and_a_renewal_needs_no_restart(
    sandbox, start, tmp_path
):
    ours, other = Authority(tmp_path), Authority(tmp_path, "other")
    served = ours.issue("coordinator")
    served["ca"] = str(shutil.copy(ours.ca, tmp_path / "trusted.crt"))
    coordinator = start(tls=served)
    with refused(Code.PERMISSION_DENIED, "may not report for 'b'"):
        Stream(coordinator, "b", credentials(ours.issue("a"))).report(1)
    for unwelcome in (
        None,
        grpc.ssl_channel_credentials(ours.ca.read_bytes()),
        credentials(other.issue("b"), ours.ca),
    ):
        with refused(Code.UNAVAILABLE, ""):
            Stream(coordinator, "b", unwelcome).report(1)
    Stream(coordinator, "k", credentials(ours.issue("system:node:k"))).report(1)
    agent = agent_of(sandbox, coordinator, "real", tls=other.issue("real")).start()
    eventually(lambda: any("UNAVAILABLE" in warning for warning in agent.status()["warnings"]))
    for key, path in other.issue("coordinator").items():
        shutil.copy(path, served[key])
    eventually(lambda: set(nodes_of(coordinator)) == {"k", "real"})


def test_a_coordinator_that_hangs_does_not_hold_up_the_agent_or_its_evictions(sandbox, start):
    coordinator = start()
    agent = agent_of(sandbox, coordinator, "a", memory={"host_quota": "100Mi"}).start()
    eventually(lambda: link(agent)["connected"])
    receiver = psutil.Process(coordinator.process.pid).children()[-1]
    receiver.suspend()
    try:
        hog = start_hog(sandbox, "batch/hog", 150, 4000)
        eventually(lambda: hog.poll() is not None)
        eventually(lambda: link(agent)["reports_waiting"])
    finally:
        receiver.resume()
    [event] = eventually(lambda: coordinator.get("/api/v1/events?kind=evicted")["events"])
    assert (event["node"], event["workload"], "memory" in event["reason"]) == ("a", "batch/hog", True)


def test_an_agent_that_only_observes_reports_what_it_would_evict(sandbox, start):
    coordinator = start()
    own = {"coordinator": coordinator.grpc, "node_name": "a", "mode": "observe"}
    AgentProcess(sandbox, {"agent": own, "memory": {"host_quota": "100Mi"}}).start()
    start_hog(sandbox, "batch/hog", 150, 4000)
    event, *_ = eventually(lambda: coordinator.get("/api/v1/events?action=would_evict")["events"])
    assert (event["node"], event["workload"], "memory" in event["reason"]) == ("a", "batch/hog", True)
    assert coordinator.get("/api/v1/events?action=evicted")["events"] == []


def test_it_lives_and_dies_as_one_and_refuses_a_second_on_its_store_or_port(start, tmp_path):
    coordinator = start()
    twin = tmp_path / "twin.toml"
    for store, words in (
        (coordinator.store, "replicas need PostgreSQL"),
        ("sqlite:///other.db", "cannot listen on"),
    ):
        twin.write_text(coordinator.config.read_text().replace(coordinator.store, store))
        done = slackwater("coordinator", "--config", twin, timeout=60)
        assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (2, True, 1), done.stderr
    assert (coordinator.stop(), coordinator.logged()[-1]["event"]) == (0, "stopped")
    psutil.Process(coordinator.start().process.pid).children()[-1].kill()
    assert coordinator.process.wait(30) == 1
    children = psutil.Process(coordinator.start().process.pid).children()
    coordinator.stop(signal.SIGKILL)
    eventually(lambda: not any(is_alive(child) for child in children))


def test_the_committed_module_is_what_the_protocol_compiles_to(tmp_path):
    subprocess.run([REPOSITORY / "scripts/compile-proto", sys.executable, tmp_path], check=True)
    for name in ("coordinator_pb2.py", "coordinator_pb2.pyi", "runtime_pb2.py", "runtime_pb2.pyi"):
        committed = Path(wire.__file__).with_name(name)
        assert (tmp_path / committed.name).read_text() == committed.read_text(), "run `make proto`"


def test_an_agent_without_a_coordinator_loads_neither_grpc_nor_numpy():
    script = (
        "import sys, slackwater_agent.daemon; print(*{'grpc', 'numpy', 'google.protobuf'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "\n"


def test_a_nodes_profile_has_its_services_slack_and_unknown_is_null(start):
    coordinator = start()
    Stream(coordinator, "tight").report(1, latency_objective_share=0.75)
    Stream(coordinator, "plain").report(1)
    nodes = eventually(lambda: len(nodes_of(coordinator)) == 2 and nodes_of(coordinator))
    assert [nodes[name]["latency_objective_share"] for name in ("tight", "plain")] == [0.75, None]
