"""Cooling a hot node, with real controllers, disruption budgets and a real scheduler."""

from harness.support import eventually
from slackwater_core.kube import names
from tests.kube.driving import Deployed, bound, pods, taints

MOVES = {"hot_for": "0", "cool_down": "0"}


def deploy(plane, name, labels=None, **spec):
    """One replica, on the only node that there is so far. Returns its pod's key."""
    labels = {"app": name, **(labels or {})}
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [container], "schedulerName": plane.scheduler_name, **spec},
    }
    body = {
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }
    plane.post("/apis/apps/v1/namespaces/default/deployments", body)
    [pod] = eventually(lambda: [pod for pod in bound(plane) if pod.startswith(name)])
    plane.set_running(pod)
    return f"default/{pod}"


def leaving(plane):
    return [
        pod["metadata"]["labels"]["app"]
        for pod in pods(plane).values()
        if "deletionTimestamp" in pod["metadata"]
    ]


def reasons(plane):
    return [event["reason"] for event in plane.get("/api/v1/events")["items"]]


def test_a_hot_node_is_cooled_with_no_never_pod_moved_and_no_budget_broken(plane, tmp_path):
    cluster = {"descheduling": "on", "migration_namespaces": ["default"]}
    with (
        Deployed(plane, tmp_path, kubernetes=cluster, moves=MOVES) as coordinator,
        plane.scheduler(),
    ):  # no extender
        coordinator.add_nodes({"hot": 1}, labels={"disk": "fast"})
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "budgeted"}}}
        plane.post(
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
            {"metadata": {"name": "all"}, "spec": budget},
        )
        cores = {  # each would be enough, and the smallest is tried first
            deploy(plane, "fixed", {names.MIGRATION_LABEL: "never"}): 6,
            deploy(plane, "shy", {names.MIGRATION_LABEL: "avoid"}): 6.5,
            deploy(plane, "picky", nodeSelector={"disk": "fast"}): 7,
            deploy(plane, "budgeted"): 8,
            (free := deploy(plane, "free")): 9,
        }
        coordinator.add_nodes({"cool": 5})
        coordinator.loads["hot"] = (16, cores)
        assert eventually(lambda: leaving(plane), 40) == ["free"]
        assert taints(plane, "hot") == [names.HOT_TAINT]
        eventually(
            lambda: [node for pod, node in bound(plane).items() if pod.startswith("free")].count("cool") == 1
        )
        moves = eventually(
            lambda: (found := coordinator.get("/api/v1/events?kind=move")["events"])[2:] and found
        )
        assert [(move["workload"].split("-")[0], move["reason"].split()[0]) for move in moves] == [
            ("default/free", "evicted;"),
            ("default/budgeted", "refused:"),
            ("default/picky", "not"),
        ]
        assert [move["action"] for move in moves] == ["evicted", "eviction_refused", "move"]
        eventually(lambda: "Descheduled" in reasons(plane))

        del cores[free]
        eventually(lambda: taints(plane, "hot") == [], 40)
        assert leaving(plane) == ["free"]


def test_a_dry_run_only_tells(plane, tmp_path):
    with Deployed(plane, tmp_path, moves=MOVES) as coordinator, plane.scheduler():
        coordinator.add_nodes({"hot": 1})
        cores = {deploy(plane, "free"): 20}
        coordinator.add_nodes({"cool": 5})
        coordinator.loads["hot"] = (36, cores)
        eventually(lambda: "WouldDeschedule" in reasons(plane))
        assert (leaving(plane), taints(plane, "hot")) == ([], [])
        assert eventually(lambda: coordinator.get("/api/v1/moves")["moves"])[0]["target"] == "cool"
        eventually(lambda: coordinator.get("/api/v1/events?action=would_evict&node=hot")["events"])
