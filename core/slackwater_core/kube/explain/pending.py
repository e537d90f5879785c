"""Why a pod waits, and what would change that.

The reasons are kube-scheduler's own, since only it knows all of its rules, and it already writes them on
every pod. The coordinator adds what the scheduler leaves out: how much room there is.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from slackwater_core.api.products import is_in_bytes
from slackwater_core.kube import Obj, names
from slackwater_core.kube.objects import KubePod, pod_of, quantity, thousandths
from slackwater_core.kube.pods import marks

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
_VERDICT = re.compile(r"0/(\d+) nodes are available: (.*?)\.(?: |$)", re.DOTALL)
_MIB = 1000 << 20
_NATIVE = {  # what a pod's author wrote, and how many of this make one of that
    names.BATCH_CPU: ("cpu", 1000),
    names.MID_CPU: ("cpu", 1000),
    names.BATCH_MEMORY: ("memory", 1),
    names.MID_MEMORY: ("memory", 1),
}
_TIER_OF = {"batch": "low", "mid": "medium"}
# By a part of the scheduler's text: our words, and the remedy. A taint is never quoted, since its value can
# be the name of the team that the node is kept for.
_RULES = {
    names.HOT_TAINT: ("Slackwater has closed it because it is hot", "Wait for a hot node to cool down."),
    "slackwater-hot": ("Slackwater has closed it because it is hot", "Wait for a hot node to cool down."),
    "taint": (
        "it has a taint that the pod does not tolerate",
        "Add a toleration, if you may use such nodes.",
    ),
    "node affinity/selector": (
        "it does not match the pod's node selector or affinity",
        "Check the pod's nodeSelector and node affinity.",
    ),
    "were unschedulable": ("it is cordoned", ""),
    "Too many pods": ("it runs as many pods as it may", "Wait for other pods to end."),
}


class Diagnosis(NamedTuple):
    summary: str
    reasons: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()


def shape_of(pod: KubePod) -> str:
    """The same for pods that ask for the same, on the same nodes."""
    rules = [pod.rules.get(key) for key in ("nodeSelector", "affinity", "tolerations")]
    return hashlib.sha256(json.dumps([pod.requests, rules], sort_keys=True).encode()).hexdigest()[:16]


def queued_by_kueue(obj: Obj) -> Diagnosis:
    queue = marks(obj, "labels").get(KUEUE_QUEUE)
    namespace = obj["metadata"]["namespace"]
    return Diagnosis(
        "It waits for Kueue to admit it" + (f" from the queue {queue}." if queue else "."),
        remedies=(f"`kubectl describe workloads.kueue.x-k8s.io -n {namespace}` shows what Kueue waits for.",),
    )


def diagnose(pod: Obj, rooms: Iterable[Obj]) -> Diagnosis:
    """Of a Pending pod. `rooms` are the entries under `pending` in its namespace's report."""
    spec = pod["spec"]
    status = pod.get("status") or {}
    if gates := [gate["name"] for gate in spec.get("schedulingGates") or ()]:
        held = f"The scheduler ignores it until its scheduling gates are removed: {', '.join(gates)}."
        if any(gate.startswith("kueue.x-k8s.io/") for gate in gates):
            return queued_by_kueue(pod)._replace(reasons=(held,))
        return Diagnosis(held, remedies=("The controller that added a gate has to remove it.",))
    if node := spec.get("nodeName"):
        return Diagnosis(f"It is on node {node}, and its containers have not all started.", _waits(status))
    if node := status.get("nominatedNodeName"):
        return Diagnosis(f"It will go to node {node} once the pods that it preempted there have ended.")
    conditions = status.get("conditions") or ()
    message = next((one.get("message") for one in conditions if one["type"] == "PodScheduled"), None)
    if not message:
        return Diagnosis(
            f"The scheduler {spec.get('schedulerName')} has not looked at it yet.",
            remedies=("If that lasts, check the pod's schedulerName, and that this scheduler runs.",),
        )
    if not (verdict := _VERDICT.match(message)):
        return Diagnosis("The scheduler has found no node for it.", (message,))
    slim = pod_of(pod)
    shape = shape_of(slim)
    return _no_node(slim, int(verdict[1]), verdict[2], next((r for r in rooms if r["shape"] == shape), None))


def _waits(status: Obj) -> tuple[str, ...]:
    return tuple(
        f"Container {one['name']} waits: {'; '.join(filter(None, map(wait.get, ('reason', 'message'))))}"
        for kind in ("initContainerStatuses", "containerStatuses")
        for one in status.get(kind) or ()
        if (wait := (one.get("state") or {}).get("waiting"))
    )


def _no_node(pod: KubePod, nodes: int, verdict: str, room: Obj | None) -> Diagnosis:
    groups: dict[str, tuple[int, str]] = {}  # the extender gives each node a text with its own figures
    remedies = []
    for part in re.split(r", (?=\d+ )", verdict):
        count, _, text = part.partition(" ")
        words, remedy = _translated(text if count.isdecimal() else part, pod, room)
        remedies.append(remedy)
        key = re.sub(r"[\d.]+", "", words) if text.startswith("Slackwater") else words
        before, example = groups.get(key, (0, words))
        groups[key] = before + (int(count) if count.isdecimal() else nodes), example
    ranked = sorted(groups.values(), key=lambda group: -group[0])
    return Diagnosis(
        "No node can take it.",
        tuple(f"On {count} of {nodes} nodes: {words}." for count, words in ranked),
        tuple(dict.fromkeys(filter(None, remedies))),
    )


def _translated(text: str, pod: KubePod, room: Obj | None) -> tuple[str, str]:
    if (resource := text.removeprefix("Insufficient ")) in pod.requests:
        asked = _spelt(resource, pod.requests[resource])
        return f"too little {_title(resource)} is free for its request of {asked}", _remedy(
            resource, pod, room
        )
    if text.startswith("Slackwater: "):
        return (
            f"Slackwater keeps the pod off the node, as {text.removeprefix('Slackwater: ')}",
            "Wait for the nodes' load to fall, or request less.",
        )
    return next((rule for part, rule in _RULES.items() if part in text), (text.removeprefix("node(s) "), ""))


def _remedy(resource: str, pod: KubePod, room: Obj | None) -> str:
    native = _NATIVE.get(resource, (resource,))[0]
    title = _title(resource)
    wait = "wait for other pods to end" + " or for services to use less" * (resource in _NATIVE)
    if not (room and room["nodes"] and (found := room["resources"].get(resource))):
        later = " Ask again in a minute for the request that would fit." * (room is None)
        return f"Request less {native}, or {wait}.{later}"
    asked = pod.requests[resource]
    largest = thousandths(found["largest"])
    free = thousandths(found.get("free", "0"))
    if not largest:
        how = ", which needs an agent that enforces and has room to spare" * (resource in _NATIVE)
        return f"Ask the operator: no node that the pod may use offers {title}{how}."
    if free >= asked:
        return f"A node has enough {title} free by now, so check the other reasons, or ask again in a minute."
    less = f"Request at most {_spelt(resource, free)} of {native}" if free else ""
    if largest < asked:
        most = f"No node that the pod may use offers more than {_spelt(resource, largest)} in all"
        return f"{less or f'Request less {native}'}. {most}{' at present' * (resource in _NATIVE)}."
    return f"{less}, or {wait}." if less else f"{wait.capitalize()}. Less {native} alone would not help."


def _title(resource: str) -> str:
    if resource not in _NATIVE:
        return resource
    pool = resource.partition("/")[2].partition("-")[0]
    return f"{_NATIVE[resource][0]} for the {_TIER_OF[pool]} tier"


def _spelt(resource: str, amount: int) -> str:
    """As in a manifest, except that cores are named. Rounded down, so that "at most" is true."""
    native, parts = _NATIVE.get(resource, (resource, 1))
    if is_in_bytes(native) and amount >= _MIB:
        mebibytes = amount // _MIB
        return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"
    text = quantity(amount // parts)
    if native == "cpu" and text.isdecimal():
        return "1 core" if text == "1" else f"{text} cores"
    return text
