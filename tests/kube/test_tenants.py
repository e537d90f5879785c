"""Two tenants ask their questions with their own kubeconfigs, under the chart's RBAC."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness.control_plane import find_program, render
from harness.kubelet import Node
from harness.pods import admitted
from harness.support import eventually, slackwater
from slackwater_core.kube import names
from tests.kube.driving import Deployed, allocatable, bound, pods, why_pending
from tests.kube.test_chart import may
from tests.kube.test_descheduling import MOVES, deploy, leaving
from tests.kube.test_quota import add_quota, end_evicted, refusal

LOW = {names.TIER_LABEL: "low"}
GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}


@pytest.fixture(autouse=True)
def clean_plane():
    """In place of the lane's: these tests share one cluster's state."""


class Tenant:
    """Logs in through an exec plugin, with the context in one file and the user in another."""

    def __init__(self, plane, directory, namespace, role, kind="ClusterRole"):
        self.name, self.directory = f"{namespace}-{role}", directory
        plane.post(f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": self.name}})
        binding = {
            "metadata": {"name": self.name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": self.name, "namespace": namespace}],
        }
        plane.post(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings", binding)
        self.token = plane.token_of(self.name, namespace=namespace)
        version = {"apiVersion": "client.authentication.k8s.io/v1"}
        answer = json.dumps(version | {"kind": "ExecCredential", "status": {"token": self.token}})
        plugin = version | {"command": "echo", "args": [answer], "interactiveMode": "Never"}
        config = json.loads(plane.kubeconfig.read_text()) | {"users": []}
        config["contexts"][0]["context"] |= {"user": "me", "namespace": namespace}
        files = [directory / f"{self.name}.{part}" for part in ("context", "user")]
        files[0].write_text(json.dumps(config))
        files[1].write_text(json.dumps({"users": [{"name": "me", "user": {"exec": plugin}}]}))
        self.environment = os.environ | {
            "KUBECONFIG": ":".join(map(str, files)),
            "KUBECACHEDIR": str(directory / "cache"),
            "PATH": f"{Path(find_program('kubectl')).parent}:{os.environ['PATH']}",
            "NO_PROXY": "*",
        }
        with plane.client(self.token) as client:
            eventually(lambda: may(client, f"get pods {namespace}"))

    def ask(self, *words, code=0):
        done = slackwater(*words, "--context=plane", env=self.environment)
        assert done.returncode == code, done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def kubectl(self, *words):
        command = [find_program("kubectl"), *words]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)


def report(plane, namespace):
    found = plane.get(f"/apis/{names.API_VERSION}/namespaces/{namespace}/namespacereports")["items"]
    return found[0]["status"] if found else {}


def on_record(plane, namespace, pod):
    return any(one["pod"] == pod for one in report(plane, namespace).get("evictions", ()))


def add_job(plane, name, cpu, labels=None, **spec):
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    template = {"spec": {"containers": [container], "restartPolicy": "Never"}}
    job = {"metadata": {"name": name, "labels": labels or {}}, "spec": {"template": template, **spec}}
    plane.post("/apis/batch/v1/namespaces/lab/jobs", job)


@pytest.fixture(scope="module")
def coordinator(plane, tmp_path_factory):
    """Products `research` and `payroll` on two nodes of 64 cores. The first lost a pod to the second."""
    settings = {"kubernetes": {"descheduling": "on"}, "moves": MOVES, "quota": {"offline_share": "100%"}}
    settings["placement"] = {"unknown_use": "1%"}  # these pods run nothing
    try:
        with Deployed(plane, tmp_path_factory.mktemp("tenants"), **settings) as running, plane.scheduler():
            running.add_nodes({"n1": 1})
            add_quota(plane, "research", ["lab"], reserved={"cpu": 10}, max={"cpu": 100})
            add_quota(plane, "payroll", ["wages"], reserved={"cpu": 37})
            plane.add_pod("drained", "lab", node="n1", terminationGracePeriodSeconds=0)
            drain = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}
            plane.post("/api/v1/namespaces/lab/pods/drained/eviction", drain)
            plane.add_pod("sweep", "lab", 40, node="n1")
            plane.add_pod("payslips", "wages", 37)
            eventually(lambda: [end_evicted(plane, "lab"), bound(plane, "wages")][1], 60)
            eventually(lambda: refusal(plane, "lab", "notebook", 12, node="n1") is None)
            eventually(lambda: on_record(plane, "lab", "sweep"))
            running.add_nodes({"n2": 1}, labels={"pool": "small"})
            yield running
    finally:
        plane.clean()


@pytest.fixture(scope="module")
def tenant(plane, coordinator, tmp_path_factory):
    return Tenant(plane, tmp_path_factory.mktemp("tenant"), "lab", "admin")


@pytest.mark.usefixtures("kubernetes_programs")
def test_a_default_install_publishes_reports_and_adds_no_api_service():
    manifests = render()
    assert "aggregate-to-view" in str(manifests["ClusterRole/slackwater-reports-view"])
    assert "namespacereports" in str(manifests["ClusterRole/slackwater-coordinator"])
    assert "CustomResourceDefinition/namespacereports.slackwater.io" in manifests
    assert not [name for name in manifests if name.startswith("APIService/")]


def test_a_tenant_reads_its_quota_and_why_its_job_has_no_pod(plane, coordinator, tenant):
    add_job(plane, "train", "90")
    add_job(plane, "queued", "1", {"kueue.x-k8s.io/queue-name": "nightly"}, suspend=True)
    eventually(
        lambda: plane.get("/api/v1/namespaces/lab/events", fieldSelector="reason=FailedCreate")["items"]
    )
    eventually(lambda: report(plane, "lab").get("quota", {}).get("cpu", {}).get("used") == "12")
    eventually(lambda: report(plane, "lab")["quota"]["cpu"]["wanted"] == "90")
    shown = tenant.ask("quota")
    assert "product research. RESOURCE USED RESERVED MAX BORROWED WANTED cpu 12 10 100 2 90" in shown
    assert "Job train: cpu quota of product research" in shown
    assert "research 12 10 100" in " ".join(tenant.kubectl("get", "swreport").stdout.split())
    shown = tenant.ask("explain", "pod", "train")
    assert "Quota refused a pod" in shown
    assert "max of 100" in shown
    assert "from the queue nightly" in coordinator.get("/api/v1/pods/lab/queued")["summary"]


def test_a_pending_pod_is_explained_alike_to_tenant_and_operator_and_the_remedy_works(
    plane, coordinator, tenant
):
    eventually(lambda: all(names.BATCH_CPU in allocatable(plane, node) for node in ("n1", "n2")))
    eventually(lambda: refusal(plane, "wages", "filler", 50, node="n2") is None)
    plane.add_pod("wide", "lab", 65, labels=LOW)
    plane.add_pod("gated", "lab", 1, **GATE)
    plane.add_pod("render", "lab", 20)
    eventually(lambda: all("0/2" in why_pending(plane, name, "lab") for name in ("render", "wide")))
    eventually(lambda: "'free': '15'" in str(report(plane, "lab").get("pending")))
    shown = tenant.ask("explain", "pod", "lab/render")
    assert "On 2 of 2 nodes: too little cpu is free for its request of 20 cores." in shown
    assert "Request at most 15 cores of cpu" in shown

    def as_operator(name):
        told = slackwater("explain", "pod", name, "--coordinator", coordinator.url).stdout
        return " ".join(told.split())

    assert as_operator("lab/render").startswith(shown)
    shown = str(coordinator.get("/api/v1/pods/lab/wide"))
    assert "too little cpu for the low tier is free for its request of 65 cores" in shown
    assert "node that the pod may use offers" in shown
    assert "waits for Kueue" in coordinator.get("/api/v1/pods/lab/gated")["summary"]
    assert "needs the room for wages/payslips" in as_operator("lab/sweep")
    for name in ("render", "wide"):
        plane.delete(f"/api/v1/namespaces/lab/pods/{name}")
    eventually(lambda: refusal(plane, "lab", "smaller", 15) is None)
    eventually(lambda: "smaller" in bound(plane, "lab"))
    for namespace, name in (("lab", "smaller"), ("wages", "filler")):
        plane.delete(f"/api/v1/namespaces/{namespace}/pods/{name}", {"gracePeriodSeconds": 0})
    eventually(lambda: "pending" not in report(plane, "lab"))


def test_a_tenant_learns_nothing_of_another(plane, tenant, tmp_path):
    eventually(lambda: "quota" in report(plane, "wages"))
    readable = tenant.kubectl("get", "swreport,events,pods", "--output=json").stdout
    assert "QuotaRecalled" in readable
    assert [word for word in ("payroll", "wages", "payslips", '"37"') if word in readable] == []
    eventually(lambda: "Borrowing" in plane.run("kubectl", "describe", "swq", "research"))
    assert "research" not in str(plane.get("/api/v1/namespaces/default/events"))
    assert "may not read the quota of namespace wages" in tenant.ask("quota", "-n", "wages", code=2)
    assert "may not read pods in namespace wages" in tenant.ask("explain", "pod", "wages/payslips", code=2)
    with plane.client(tenant.token) as client:
        barred = [f"{verb} namespacereports.slackwater.io lab" for verb in ("create", "patch", "delete")]
        barred += ["list namespacereports.slackwater.io", "get quotas.slackwater.io"]
        assert [request for request in barred if may(client, request)] == []

    shown = Tenant(plane, tmp_path, "wages", "view").ask("quota", "-o", "json")
    assert json.loads(shown)["resources"]["cpu"]["reserved"] == 37
    assert [word for word in ("research", "lab", "sweep") if word in shown] == []

    eventually(lambda: refusal(plane, "stray", "elsewhere", 7, node="n2") is None)
    eventually(lambda: report(plane, "stray"))
    assert list(report(plane, "stray")) == ["lastUpdateTime"]
    assert "used 0" in refusal(plane, "loner", cpu=200, labels=LOW)  # they share one account


def test_who_may_read_only_pods_gets_the_schedulers_reasons_and_is_told_what_is_missing(
    plane, coordinator, tmp_path
):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    role = {"metadata": {"name": "pods"}, "rules": rules}
    plane.post("/apis/rbac.authorization.k8s.io/v1/namespaces/lab/roles", role)
    plane.add_pod("picky", "lab", 1, nodeSelector={"pool": "none"})
    eventually(lambda: why_pending(plane, "picky", "lab"))
    shown = Tenant(plane, tmp_path, "lab", "pods", "Role").ask("explain", "pod", "picky")
    assert "On 2 of 2 nodes: it does not match the pod's node selector" in shown
    assert "You may not read events or namespacereports" in shown


def test_evictions_are_explained_after_the_pods_their_events_and_the_coordinator_are_gone(
    plane, coordinator, tenant, sandbox
):
    def forget(namespace, pod):
        eventually(lambda: on_record(plane, namespace, pod), 60)
        end_evicted(plane, namespace)
        assert pod not in pods(plane, namespace)
        plane.delete(f"/api/v1/namespaces/{namespace}/events")

    moved = deploy(plane, "web").partition("/")[2]
    coordinator.loads[bound(plane)[moved]] = (36, {f"default/{moved}": 20})
    eventually(lambda: leaving(plane), 60)
    forget("default", moved)
    [record] = coordinator.get(f"/api/v1/pods/default/{moved}")["evictions"]
    assert record["cause"] == "descheduler"
    assert "has been hot for" in record["message"]

    eventually(lambda: on_record(plane, "lab", "drained"), 60)
    assert "A node drain" in str(coordinator.get("/api/v1/pods/lab/drained")["evictions"])

    coordinator.stop()  # an agent evicts without one, and the next one catches up
    plane.delete("/apis/coordination.k8s.io/v1/namespaces/slackwater/leases/slackwater-coordinator")
    node = Node(plane, sandbox)
    node.hold("etl", 80, namespace="lab", **admitted("low", limits={"memory": "32Mi"}))
    node.agent(eviction={"grace": "1m"})
    eventually(lambda: node.events("Evicted"))
    assert "lab/etl is Terminating" in (shown := tenant.ask("explain", "pod", "lab/etl"))
    assert "evicted it to free memory" in shown
    coordinator.start()
    forget("lab", "etl")
    coordinator.stop()
    assert "more than its own limit of 32.0Mi" in tenant.ask("explain", "pod", "lab/etl")
    assert "It was preempted to free quota" in tenant.kubectl("get", "swreport", "--output=json").stdout
