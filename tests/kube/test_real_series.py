"""A real kube-state-metrics on the control plane, scraped by a Prometheus and kept in VictoriaMetrics too.

It needs THOROUGH=1, Debian's victoria-metrics, and scripts/install-kube-state-metrics, which needs Go.
"""

import contextlib
import dataclasses
import json
import os
import subprocess
import time
import urllib.request

import pytest

from harness.control_plane import find_program
from harness.kube_objects import at, read_file, stamp
from harness.support import eventually, need, need_program
from slackwater_cli.main import main
from slackwater_core.errors import InputError
from slackwater_core.http_client import HttpClient
from slackwater_core.kube import names
from slackwater_core.timestamps import stamp_of
from slackwater_demo.agent_process import free_port
from slackwater_insight.advice.objects import workloads_of
from slackwater_insight.inventory.model import DUMP_COMMAND
from slackwater_insight.inventory.prometheus import read_inventory
from tests.cluster.prometheus import running_prometheus
from tests.insight import test_prometheus_setups as setups

pytestmark = [
    pytest.mark.skipif(os.environ.get("THOROUGH") != "1", reason="slow: set THOROUGH=1"),
    pytest.mark.timeout(600),
]
LABELS = "--metric-labels-allowlist=pods=[*],nodes=[*],namespaces=[*]"
TARGET = {"namespace": "monitoring", "pod": "kube-state-metrics-1", "container": "metrics", "node": "a"}


@contextlib.contextmanager
def running(command, ready_url):
    def is_ready():
        with contextlib.suppress(OSError), urllib.request.urlopen(ready_url, timeout=5):
            return True

    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_ready, 60)
            yield
        finally:
            process.kill()


@pytest.fixture
def victoria(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    flags = [f"-storageDataPath={tmp_path}/victoria", f"-httpListenAddr={address}", "-retentionPeriod=1200"]
    with running([need_program("victoria-metrics"), *flags], f"http://{address}/health"):
        yield f"http://{address}"


@pytest.fixture
def ask(capsys):
    def run(arguments):
        assert main([*arguments.split(), "-o", "json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out) | {"notes": None}

    return run


@contextlib.contextmanager
def scraping(plane, directory, victoria):
    """Yields the Prometheus' URL. It scrapes twice: as the cluster `plain`, and without honor_labels."""
    need(
        program := find_program("kube-state-metrics"),
        "kube-state-metrics: run scripts/install-kube-state-metrics",
    )
    port, telemetry, web = free_port(), free_port(), free_port()
    exporter = [program, f"--kubeconfig={plane.kubeconfig}", LABELS, "--host=127.0.0.1", f"--port={port}"]
    exporter += ["--telemetry-host=127.0.0.1", f"--telemetry-port={telemetry}"]
    jobs = [
        {
            "job_name": name,
            "static_configs": [{"targets": [f"127.0.0.1:{port}"], "labels": {"cluster": name, **more}}],
        }
        for name, more in (("plain", {}), ("renamed", TARGET))
    ]
    remote = {"url": f"{victoria}/api/v1/write", "queue_config": {"batch_send_deadline": "1s"}}
    config = {"global": {"scrape_interval": "5s"}, "scrape_configs": jobs, "remote_write": [remote]}
    (directory / "prometheus.yml").write_text(json.dumps(config))
    server = [need_program("prometheus"), f"--config.file={directory}/prometheus.yml"]
    server += [f"--storage.tsdb.path={directory}/tsdb", f"--web.listen-address=127.0.0.1:{web}"]
    with (
        running(exporter, f"http://127.0.0.1:{port}/metrics"),
        running(server, f"http://127.0.0.1:{web}/-/ready"),
    ):
        yield f"http://127.0.0.1:{web}"


def add_cluster(plane):
    for name in ("a", "b", "empty"):
        plane.add_node(name, 8, "32Gi", {"nvidia.com/gpu.replicas": "4"})
    offered = {"nvidia.com/gpu": "4", names.BATCH_CPU: "4000"}
    plane.patch("/api/v1/nodes/a/status", {"status": {"capacity": offered, "allocatable": offered}})
    plane.add_namespace("bounded")
    for kind, spec in (
        ("limitranges", {"limits": [{"type": "Pod", "min": {"cpu": "100m"}, "max": {"memory": "4Gi"}}]}),
        ("resourcequotas", {"hard": {"requests.cpu": "3"}}),
    ):
        plane.post(f"/api/v1/namespaces/bounded/{kind}", {"metadata": {"name": "bounds"}, "spec": spec})

    def container(name, **resources):
        return {"name": name, "image": "none", "resources": resources}

    sidecar = container("proxy", requests={"cpu": "250m"}, limits={"memory": "64Mi"}) | {
        "restartPolicy": "Always"
    }
    spec = {
        "containers": [container("main", requests={"cpu": "1"}, limits={"memory": "1Gi"})],
        "nodeName": "b",
    }
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec | {"initContainers": [sidecar]}}
    web = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    plane.post("/apis/apps/v1/namespaces/bounded/deployments", {"metadata": {"name": "web"}, "spec": web})
    plane.add_pod("train", "ml", node="a", containers=[container("main", limits={"nvidia.com/gpu": "1"})])
    batch = [container("main", limits={names.BATCH_CPU: "2000"})]
    plane.add_pod("etl", "ml", node="a", labels={names.TIER_LABEL: "low"}, containers=batch)
    plane.add_pod("waiting", "ml", cpu=100)
    eventually(lambda: len(plane.get("/api/v1/namespaces/bounded/pods")["items"]) == 2, 60)
    for pod in plane.get("/api/v1/pods", fieldSelector="spec.nodeName!=")["items"]:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        now = plane.set_running(name, namespace)["status"]["startTime"]
        # As a kubelet would. The series tell a sidecar, and an OOM kill, only from these.
        status = {
            "image": "none",
            "imageID": "",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        }
        killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now}}
        statuses = {
            "containerStatuses": [status | {"name": "main", "restartCount": 1, "lastState": killed}],
            "initContainerStatuses": [status | {"name": "proxy"}] * (namespace == "bounded"),
        }
        plane.patch(f"/api/v1/namespaces/{namespace}/pods/{name}/status", {"status": statuses})


def test_real_series_give_what_the_objects_give(plane, victoria, ask, tmp_path):
    add_cluster(plane)
    (dump := tmp_path / "cluster.json").write_text(plane.run(*DUMP_COMMAND.split()))
    with scraping(plane, tmp_path, victoria) as prometheus:
        start_s = int(time.time())
        end_s = start_s + 40

        def has_passed_the_end():
            with contextlib.suppress(InputError):
                query = {"query": f"count(timestamp(kube_pod_info) > {end_s})", "nocache": 1}
                return HttpClient(victoria).get("/api/v1/query", query)["data"]["result"]

        eventually(has_passed_the_end, 180)
        commands = (
            f"cost --from {stamp_of(start_s)} --to {stamp_of(end_s)} --by node,workload,tier",
            f"idle-nodes --until {stamp_of(end_s)} --cpu-request-utilization 1%",
        )
        expected = [ask(f"{command} --objects {dump}") for command in commands]
        assert (len(expected[0]["groups"]), expected[1]["removable"]) == (3, ["empty"])
        web = workloads_of(read_file(dump), end_s)["bounded/deployment/web"]
        web = dataclasses.replace(web, order=None)  # no series tells the order of containers
        for url in (prometheus, victoria):
            for cluster in ("plain", "renamed"):
                for command, answer in zip(commands, expected, strict=True):
                    assert ask(f"{command} --prometheus {url} --cluster {cluster}") == answer, (
                        url == victoria,
                        cluster,
                    )
                inventory = read_inventory(HttpClient(url), start_s, end_s, cluster=cluster)
                assert workloads_of(inventory, end_s)["bounded/deployment/web"] == web
                assert inventory.of_kind("ResourceQuota")[0]["status"]["used"] == {"requests.cpu": "2500m"}
            # As users ask: until now, of which VictoriaMetrics holds back the last half minute.
            assert ask(f"idle-nodes --prometheus {url} --cluster plain")["removable"] == ["empty"]


def test_victoria_metrics_gives_what_prometheus_gives_over_hours(victoria, ask, tmp_path):
    with running_prometheus(tmp_path, setups.setups()) as prometheus:
        samples = (tmp_path / "samples.txt").read_text().splitlines()[:-1]
        in_milliseconds = "".join(f"{line}000\n" for line in samples).encode()
        urllib.request.urlopen(f"{victoria}/api/v1/import/prometheus", in_milliseconds).close()
        urllib.request.urlopen(f"{victoria}/internal/force_flush").close()
        last = {"query": "count(kube_pod_container_status_restarts_total)", "time": at(8), "nocache": 1}
        eventually(lambda: HttpClient(victoria).get("/api/v1/query", last)["data"]["result"])
        (hours, total), theirs = (
            setups.cost(ask, url, "--by cluster,workload") for url in (prometheus, victoria)
        )
        assert theirs == (pytest.approx(hours, abs=0.05), pytest.approx(total))
        for command in ("plan --node-cpu 8", "idle-nodes --cpu-request-utilization 80%"):
            ours, theirs = (ask(f"{command} {setups.until(url, 'prod')}") for url in (prometheus, victoria))
            assert ours | {"details": None} == theirs | {"details": None}
        filtered = f"{victoria}?extra_label=k8s_cluster=prod"
        assert ask(f"idle-nodes --prometheus {filtered} --until {stamp(setups.END)}")["nodes_in_all"] == 3
