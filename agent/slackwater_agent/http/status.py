"""`GET /status`."""

import functools
from datetime import UTC, datetime

from slackwater_agent.http.view import EventRecord, ReporterState, View
from slackwater_agent.model.disk import NO_USE, DiskUse
from slackwater_agent.model.objective import ServiceLatency
from slackwater_agent.model.plan import Diagnosis
from slackwater_agent.model.pod_names import PodNames
from slackwater_agent.model.pods import ClusterState
from slackwater_agent.model.snapshot import Activity, Workload
from slackwater_core.api.agent_status import (
    AgentStatus,
    CoordinatorStatus,
    EventStatus,
    KubernetesStatus,
    LatencyStatus,
    WorkloadStatus,
)
from slackwater_core.tiers import Tier

MAX_HOLDERS = 5


def status(view: View, is_live: bool = False) -> AgentStatus:
    """`is_live`: someone keeps watching, and all workloads are to be read each second meanwhile."""
    snapshot = view.snapshot
    plan = view.plan
    if view.source and is_live:
        view.source.note_watcher()
    cores = view.source.cores_now(snapshot) if view.source else {}
    working_sets = view.tier_working_set_bytes()
    return {
        "node": view.settings.agent.node_name,
        "mode": view.settings.agent.mode,
        "cgroup_version": snapshot.host.cgroup_version,
        "probes": dict(view.backends),
        "cpu": {
            "capacity_cores": snapshot.host.cpu_cores,
            "host_quota_cores": view.cpu_quota_cores,
            "high_cores": _rounded(snapshot.survey.tier_cores.get(Tier.HIGH)),
            "medium_cores": _rounded(snapshot.survey.tier_cores.get(Tier.MEDIUM)),
            "low_cores": _rounded(snapshot.survey.tier_cores.get(Tier.LOW)),
            "low_quota_cores": _rounded(plan.low_quota_cores),
            "low_cap_cores": _rounded(plan.low_cap_cores),
            "limits_cores": {
                cgroup: round(limit.value, 3) for cgroup, limit in plan.cpu_limits_cores.items()
            },
        },
        "memory": {
            "capacity_bytes": snapshot.host.memory_bytes,
            "host_quota_bytes": int(view.memory_quota_bytes),
            "high_bytes": working_sets.get(Tier.HIGH),
            "medium_bytes": working_sets.get(Tier.MEDIUM),
            "low_bytes": working_sets.get(Tier.LOW),
            "low_quota_bytes": None
            if plan.low_memory_quota_bytes is None
            else int(plan.low_memory_quota_bytes),
        },
        "disks": {
            disk: {"low_pace_bytes_per_second": round(rate)}
            for disk, rate in plan.disk_paces_bytes_per_s.items()
        },
        "coordinator": _link(view.link) if view.link else None,
        "kubernetes": _cluster(view.cluster) if view.cluster else None,
        "workloads": [
            _workload(view, one, cores.get(name)) for name, one in snapshot.topology.workloads.items()
        ],
        "warnings": list(view.warnings),
        "events": [_event(happened, view.titles) for happened in view.history],
    }


def _link(link: ReporterState) -> CoordinatorStatus:
    return {
        "address": link.address,
        "connected": link.is_connected,
        "problem": link.problem,
        "reports_delivered": link.delivered,
        "reports_waiting": link.backlog,
        "reports_dropped": link.dropped,
        "cpu_ratio": link.cpu_ratio,
        "memory_ratio": link.memory_ratio,
        "dedicated": link.is_dedicated,
    }


def _cluster(cluster: ClusterState) -> KubernetesStatus:
    return {
        "connected": cluster.is_connected,
        "problem": cluster.problem,
        "policy": cluster.policy.name if cluster.policy else None,
        "policy_problem": cluster.policy_problem,
    }


def _workload(view: View, workload: Workload, cores_now: float | None) -> WorkloadStatus:
    name = workload.name
    survey = view.snapshot.survey
    activity = survey.activity.get(name, Activity())
    diagnosis = view.plan.diagnoses.get(name, Diagnosis())
    memory = view.snapshot.memory.workloads[name].memory
    waits = activity.waits
    stalls = activity.stalls
    holders = sorted(activity.holders_s.items(), key=lambda holder: -holder[1])[:MAX_HOLDERS]
    disk_uses = [users[name] for users in survey.disk.uses.values() if name in users]
    disk = functools.reduce(DiskUse.plus, disk_uses, NO_USE)
    is_disk_counted = disk_uses or survey.disk.has_waits
    pod = workload.pod
    titles = view.titles
    entry: WorkloadStatus = {
        "name": workload.title,
        "tier": workload.tier,
        "cpu_cores": _rounded(activity.cpu_cores if cores_now is None else cores_now),
        "memory_working_set_bytes": memory.working_set_bytes if memory else None,
        "runqueue_p99_seconds": _rounded(waits.all.quantile_s(0.99), 6) if waits else None,
        "cpu_held_by_seconds": {titles.of(holder) or holder: round(held_s, 6) for holder, held_s in holders}
        if waits
        else None,
        "memory_stall_share": {kind: round(one.sum_s / survey.interval_s, 4) for kind, one in stalls.items()}
        if stalls
        else None,
        "disk_wait_p99_seconds": _rounded(disk.waits.quantile_s(0.99), 6),
        "disk_load_bytes_per_second": round(disk.load_bytes / survey.interval_s) if is_disk_counted else None,
        "cpi": _rounded(activity.cpi),
        "latency": _latency(workload, view.plan.latencies.get(name)),
        "degraded": list(diagnosis.degraded),
        "self_limited": list(diagnosis.self_limited),
        "culprit": titles.of(diagnosis.culprit),
        "evidence": diagnosis.evidence and titles.within(diagnosis.evidence),
        "response": view.plan.responses.get(name),
    }
    if pod:
        entry.update({"namespace": pod.namespace, "pod": pod.name, "cgroup": name})
    return entry


def _latency(workload: Workload, service: ServiceLatency | None) -> LatencyStatus | None:
    latency = service and service.latency
    if workload.tier is Tier.LOW or not (latency or workload.latency_p99_s):
        return None
    p99_s = _rounded(latency.window.p99_s, 6) if latency else None
    is_lower_bound = latency and latency.is_lower_bound
    return {
        "source": latency.source if latency else None,
        "p99_seconds": None if is_lower_bound else p99_s,
        "p99_at_least_seconds": p99_s if is_lower_bound else None,
        "queue_p99_seconds": _rounded(latency.queue_p99_s, 6) if latency else None,
        "requests_per_second": _rounded(latency.requests_per_s, 1) if latency else None,
        "quiet_p99_seconds": _rounded(service.quiet_p99_s, 6) if service else None,
        "objective_seconds": workload.latency_p99_s,
        "cause": service.cause if service else None,
    }


def _event(happened: EventRecord, titles: PodNames) -> EventStatus:
    """A pod's first events may be from before its name was known."""
    event = happened.event
    return {
        "time": datetime.fromtimestamp(happened.unix_s, UTC).isoformat(timespec="milliseconds"),
        "action": event.action,
        "workload": titles.of(event.workload),
        "victim": titles.of(event.victim),
        "reason": titles.within(event.reason),
        "dry_run": happened.is_dry_run,
    }


def _rounded(value: float | None, digits: int = 3) -> float | None:
    return None if value is None else round(value, digits)
