"""The answers to a tenant's questions, from objects as the API server gives them."""

import argparse
import asyncio
import random
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from harness import kube_objects
from slackwater_agent.kube.event_recorder import notices
from slackwater_agent.model.plan import Event, EvictionReason
from slackwater_agent.model.pod_names import PodNames
from slackwater_agent.model.pods import Pod
from slackwater_cli.cluster.tenant_view import print_namespace
from slackwater_cli.inputs import kubectl
from slackwater_coordinator.tenants.policy import RoomTally, kept_evictions, turn_of
from slackwater_core.errors import InputError
from slackwater_core.kube import names
from slackwater_core.kube.explain import evictions
from slackwater_core.kube.explain.namespace import explain_namespace
from slackwater_core.kube.explain.pending import diagnose
from slackwater_core.kube.explain.pod import explain_pod
from slackwater_core.kube.explain.sources import PodFacts, split_key
from slackwater_core.kube.objects import node_of, pod_of, thousandths
from slackwater_core.timestamps import stamp_of

NOW_S = kube_objects.T0
REFUSED = 'Error creating: admission webhook "pods.quota.slackwater.io" denied the request: cpu quota is full'


def waiting(verdict, cpu=4, memory=None, key="lab/job", **more):
    pod = kube_objects.pod(key, cpu, memory, on=None, **more)
    message = f"0/3 nodes are available: {verdict}. preemption: 0/3 nodes are available: 3 No victims."
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
    return pod


def room(pod, *nodes):
    """Each node is its cores, and how many of them are requested."""
    tally = RoomTally(pod_of(pod))
    for cores, taken in nodes:
        tally.add(node_of(kube_objects.node(cpu=cores)), {"cpu": taken * 1000}, {})
    return tally.entry()


def event(reason, message, name="job", kind="Pod", ago_s=0):
    return {
        "metadata": {"namespace": "lab"},
        "involvedObject": {"kind": kind, "name": name, "uid": f"uid-{name}"},
        "reason": reason,
        "message": message,
        "lastTimestamp": stamp_of(NOW_S - ago_s),
    }


def marked(reason):
    pod = kube_objects.pod("lab/job", 1)
    pod["metadata"]["uid"] = "uid-job"
    pod["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": reason}]
    return pod


@pytest.mark.parametrize(
    ("nodes", "remedy"),
    [
        ([(8, 5), (8, 7)], "Request at most 3 cores of cpu, or wait for other pods to end."),
        (
            [(3, 1)],
            "Request at most 2 cores of cpu. No node that the pod may use offers more than 3 cores in all.",
        ),
        ([(8, 8)], "Wait for other pods to end. Less cpu alone would not help."),
        ([(8, 0)], "A node has enough cpu free by now"),
        ([], "Request less cpu, or wait for other pods to end."),
    ],
)
def test_the_remedy_follows_the_room(nodes, remedy):
    pod = waiting("3 Insufficient cpu")
    found = diagnose(pod, [room(waiting("", cpu=9), (64, 0)), room(pod, *nodes)])
    assert found.reasons == ("On 3 of 3 nodes: too little cpu is free for its request of 4 cores.",)
    assert found.remedies[0].startswith(remedy)


def test_batch_resources_are_told_in_the_units_that_the_author_wrote():
    asked = {names.BATCH_CPU: 1500, names.BATCH_MEMORY: 3 << 29}
    pod = waiting(
        f"3 Insufficient {names.BATCH_CPU}, 3 Insufficient {names.BATCH_MEMORY}",
        containers=[kube_objects.container(more=asked)],
    )
    found = diagnose(pod, [room(pod, (8, 0))])
    assert [reason.rpartition(" ")[2] for reason in found.reasons] == ["1500m.", "1536Mi."]
    assert "no node that the pod may use offers cpu for the low tier" in found.remedies[0]


def test_the_free_room_that_is_published_is_the_most_that_fits():
    rng = random.Random(1)
    for _ in range(200):
        cores, gib = rng.randint(1, 8), rng.randint(1, 8)
        free = [(rng.randint(0, 8), rng.randint(0, 8)) for _ in range(4)]
        tally = RoomTally(pod_of(waiting("", cores, f"{gib}Gi")))
        for cpu, memory in free:
            taken = {"cpu": (8 - cpu) * 1000, "memory": (32 - memory) * 1000 << 30}
            tally.add(node_of(kube_objects.node()), taken, {})
        tally.add(node_of(kube_objects.node(cpu=99, unschedulable=True)), {}, {})
        told = tally.entry()["resources"]["cpu"].get("free")
        assert (told and thousandths(told) / 1000) == max((c for c, m in free if m >= gib), default=None)


def test_the_extenders_reasons_are_grouped_and_no_taint_is_quoted():
    verdict = (
        "1 Slackwater: its CPU over 5 minutes would be 81%, above 75%, "
        "1 Slackwater: its CPU over 5 minutes would be 92.5%, above 75%, "
        "1 node(s) had untolerated taint {slackwater.io/dedicated: payroll}"
    )
    load, taint = diagnose(waiting(verdict), ()).reasons
    assert load.startswith("On 2 of 3 nodes: Slackwater keeps the pod off the node, as its CPU")
    assert taint == "On 1 of 3 nodes: it has a taint that the pod does not tolerate."
    claims = "pod has unbound immediate PersistentVolumeClaims"
    assert diagnose(waiting(claims), ()).reasons == (f"On 3 of 3 nodes: {claims}.",)


def test_a_pod_that_no_scheduler_has_judged_is_not_called_unschedulable():
    pod = kube_objects.pod("lab/job", 1, on=None, schedulerName="typo")
    assert diagnose(pod, ()).summary == "The scheduler typo has not looked at it yet."
    pod["spec"]["nodeName"] = "n1"
    pod["status"]["containerStatuses"] = [{"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}]
    assert diagnose(pod, ()).reasons == ("Container main waits: ErrImagePull",)


def test_a_controllers_name_finds_its_refusals_its_pending_pods_and_its_evictions():
    events = [
        event("FailedCreate", REFUSED, "web-5d9c7", "ReplicaSet"),
        event("FailedCreate", "a later, other one", "web-api-77f4c", "ReplicaSet"),
        event("FailedCreate", "of a sibling", "web-api", "Job"),
        event("QuotaRecalled", "it borrowed", "web-5d9c7-zzzzz"),
        event("QuotaRecalled", "a sibling borrowed", "web-db-0"),
        event("WouldDeschedule", "only a dry run", "web-5d9c7-bbbbb"),
    ]
    pending = [waiting("3 Insufficient cpu", key=f"lab/web-{end}") for end in ("5d9c7-ccccc", "api-ccccc")]
    found = explain_pod(PodFacts("lab", "web", events=events, pending=pending))
    assert found.summary.startswith("Pod web-5d9c7-ccccc is Pending.")
    assert [reason.rpartition(": ")[2] for reason in found.reasons[1:]] == ["cpu quota is full"]
    assert [one.pod for one in found.evictions] == ["web-5d9c7-zzzzz"]
    with pytest.raises(InputError, match=r"there is no pod lab/we,.*may not read events"):
        explain_pod(PodFacts("lab", "we", events=events, pending=pending, unreadable=["events"]))


def test_a_refusal_that_is_over_does_not_lead_the_answer():
    refused = event("FailedCreate", REFUSED, "etl", "Job", ago_s=60)

    def summary(evicted_ago_s, uid, **status):
        evicted = event("QuotaRecalled", "it borrowed", "etl-zzzzz", ago_s=evicted_ago_s)
        job = {"metadata": {"name": "etl", "uid": uid}, "spec": {}, "status": status}
        return explain_pod(PodFacts("lab", "etl", events=[refused, evicted], job=job)).summary

    assert summary(90, "uid-etl") == "Quota refused a pod."
    over = summary(30, "uid-etl"), summary(90, "another"), summary(90, "uid-etl", completionTime="then")
    assert set(over) == {"Pods named etl-* were evicted."}


def test_an_event_explains_an_eviction_and_a_mark_alone_is_none():
    pod = marked("EvictionByEvictionAPI")
    assert explain_pod(PodFacts("lab", "job", pod)).evictions == []
    mark = evictions.from_pod(pod)
    [told] = evictions.from_events([event("Evicted", "cpu: services use it all")])
    for order in ([mark, told], [told, mark]):
        assert [(one["cause"], one["node"]) for one in evictions.merged(order)] == [("cpu", "a")]
    pod = marked("PreemptionByScheduler")
    pod["metadata"]["deletionTimestamp"] = stamp_of(NOW_S)
    assert [one.cause for one in explain_pod(PodFacts("lab", "job", pod)).evictions] == ["priority"]


def test_a_report_keeps_a_bounded_week_of_evictions():
    many = evictions.from_events(event("Descheduled", "x" * 2000, f"p{at}", ago_s=at) for at in range(150))
    kept = kept_evictions(many[:50], many, NOW_S)
    assert [one["pod"] for one in kept] == [f"p{at}" for at in range(100)]
    assert max(len(one["message"]) for one in kept) < 400
    assert len(kept_evictions(kept, [], NOW_S + 7 * 86400 - 9)) == 10


def test_only_changed_reports_and_old_ones_are_written_and_the_longest_unwritten_first():
    def turn(age_s, before, after):
        return turn_of(before | {"lastUpdateTime": stamp_of(NOW_S - age_s)}, after, NOW_S)

    one, other = {"quota": 1}, {"quota": 2}
    assert (turn(5, one, one), turn(5, {}, {})) == (None, None)
    assert turn_of({}, {}, NOW_S) < turn(50, one, other) < turn(5, one, other) < turn(700, one, one)
    assert turn(1300, one, one) < turn(50, one, other) < turn(9999, {}, {})


def test_old_figures_are_called_old_and_no_report_is_not_no_quota(capsys):
    def ask(*reports):
        async def read(_, source):
            return list(reports) if source.name else []

        return asyncio.run(explain_namespace(read, "lab"))

    status = {"product": "research", "lastUpdateTime": stamp_of(time.time() - 3 * 3600)}
    assert "3h old" in ask({"status": status})["notes"][0]
    print_namespace(ask({"status": {"lastUpdateTime": status["lastUpdateTime"]}}))
    said = capsys.readouterr().out
    assert said.startswith("Namespace lab belongs to no product")
    assert status["lastUpdateTime"][11:19] in said
    assert "3h old" in said
    with pytest.raises(InputError, match="published no report"):
        ask()


@pytest.mark.parametrize("key", ["lab", "lab/--all", "-n/x", "lab/a/b", "lab/x\n", "lab/../x"])
def test_a_name_cannot_become_a_flag_or_a_path(key):
    with pytest.raises(InputError, match="NAMESPACE/NAME"):
        split_key(key)


@pytest.mark.parametrize("victim", ["pods/web", "system.slice/payroll.service"])
def test_the_agents_events_name_nothing_outside_the_pods_namespace(victim):
    titles = PodNames({"pods/web": Pod("payroll", "web", "1"), "pods/job": Pod("lab", "job", "2")})
    charge = f"hurts {victim} (runqueue): its p99 is 31ms"
    events = [
        Event("culprit", charge, "pods/job", victim),
        Event("squeeze", f"to 0.50 cores: {charge}", "pods/job", victim),
        Event("evict", f"interference: {charge}", "pods/job", cause=EvictionReason.INTERFERENCE),
    ]
    told = [notice for one in events for notice in notices(one, titles, is_dry_run=False)]
    assert [one.message for one in told if one.pod.namespace == "lab"] == [
        f"{done}hurts a service outside this namespace (runqueue)"
        for done in ("", "to 0.50 cores: ", "interference: ")
    ]
    assert [one.message for one in told if one.pod.namespace == "payroll"] == [
        "a workload outside this namespace hurts payroll/web (runqueue)"
    ] * (victim == "pods/web")


@pytest.mark.parametrize(("status", "expected"), [(200, False), (401, True), (None, True)])
def test_with_no_option_a_local_coordinator_comes_before_kubectl(status, expected, monkeypatch):
    class Answer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

    parser = argparse.ArgumentParser()
    kubectl.add_coordinator_or_kubectl(parser)
    parser.add_argument("--output", default="table")
    monkeypatch.delenv("SLACKWATER_TOKEN", raising=False)
    monkeypatch.setattr(kubectl, "shutil", SimpleNamespace(which=lambda name: name))
    with HTTPServer(("127.0.0.1", 0), Answer) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = server.server_port if status else deaf.getsockname()[1]
        monkeypatch.setattr(kubectl, "LOCAL_COORDINATOR", f"http://127.0.0.1:{port}")
        if status:
            threading.Thread(target=server.handle_request, daemon=True).start()
        assert kubectl.uses_kubectl(parser.parse_args([])) is expected
        assert not kubectl.uses_kubectl(parser.parse_args(["--output", "json"]))
    with pytest.raises(InputError, match="do not go with"):
        kubectl.uses_kubectl(parser.parse_args(["-n", "lab", "--coordinator", "x"]))
