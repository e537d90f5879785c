"""What is said to have happened in the sample: harm, evictions, moves and scale-outs."""

from datetime import UTC, datetime
from typing import Any

from slackwater_core.api.agent_status import EventStatus
from slackwater_core.api.autoscalers import Trace
from slackwater_core.api.events import EventKind, EventView
from slackwater_core.tiers import Tier
from slackwater_core.timestamps import stamp_of
from slackwater_insight.dashboard.autoscaler_status import Scaler, ScalerStatus
from slackwater_insight.sample.cluster import HOT_NODES, LIGHT_NODES, Replica, SampleCluster

EVIDENCE = "held the CPU for 412ms of the 530ms that {victim} waited in 5 s"
_EVICTIONS = (
    "memory: 117Gi of 128Gi is held, above 90%; it holds 11.4Gi",
    "interference: it still hurts a service after a squeeze and a pause",
    "cpu: the services have left low only its floor for 5m",
)


def title(replica: Replica) -> str:
    return f"{replica.app.namespace}/{replica.name}"


def quarrel(scene: SampleCluster, node: str) -> tuple[str, str] | None:
    """A victim and its culprit."""
    by_tier = {replica.app.tier: title(replica) for replica in reversed(scene.on(node))}
    return (by_tier[Tier.HIGH], by_tier[Tier.LOW]) if node in HOT_NODES and Tier.LOW in by_tier else None


def _at(scene: SampleCluster, ago_s: float) -> datetime:
    return datetime.fromtimestamp(scene.now_s - ago_s, UTC)


def responses(scene: SampleCluster, victim: str, culprit: str) -> list[EventStatus]:
    reason = f"hurts {victim} (runqueue): {EVIDENCE.format(victim=victim)}"
    steps = ((48, "culprit", reason), (47, "squeeze", "to 2.40 cores"), (41, "squeeze", "to 1.20 cores"))
    return [
        EventStatus(
            time=stamp_of(scene.now_s - ago_s),
            action=action,
            workload=culprit,
            victim=victim,
            reason=why,
            dry_run=False,
        )
        for ago_s, action, why in steps
    ]


def moves(scene: SampleCluster) -> list[tuple[str, str, str, str]]:
    reason = "{} has been hot for 25m, and its CPU is above 80%; this takes off 12%, and {} scores 91"
    return [
        (title(scene.on(source)[1]), source, target, reason.format(source, target))
        for source, target in zip(HOT_NODES, LIGHT_NODES, strict=False)
    ]


def events(scene: SampleCluster) -> list[EventView]:
    """The newest first."""
    batch = [replica for replica in scene.replicas if replica.app.tier is Tier.LOW]
    found: list[tuple[Any, ...]] = [
        (420 + 5100 * at + 977 * (at % 3), EventKind.EVICTED, one.node, title(one), _EVICTIONS[at % 3])
        for at, one in enumerate(batch[::2])
    ]
    for at, (workload, source, target, reason) in enumerate(moves(scene)):
        found += [
            (200 + 700 * at, EventKind.MOVE, source, workload, f"advised; it fits on {target}: {reason}"),
            (1700 + 700 * at, EventKind.HOT, source, None, "its services used 82% of its CPU"),
            (30_000 + at, EventKind.RATIO, source, None, "CPU from 1.4 to 1.5: the forecast peak allows it"),
        ]
    for node in HOT_NODES:
        if harm := quarrel(scene, node):
            squeeze = f"to 2.40 cores: hurts {harm[0]} (runqueue): {EVIDENCE.format(victim=harm[0])}"
            found.append((47, EventKind.SQUEEZED, node, harm[1], squeeze))
    found.append((2500, EventKind.QUOTA, None, "ads", "it borrows cpu 30 that others have reserved"))
    found.sort(key=lambda event: event[0])
    return [
        EventView(len(found) - at, _at(scene, one[0]), one[1], one[2], one[3], one[4], one[1])
        for at, one in enumerate(found)
    ]


def scalers(scene: SampleCluster) -> list[Scaler]:
    def trace(ago_s: float, before: int, after: int, policy: str, *took_s: float, **more: Any) -> Trace:
        times_s = [scene.now_s - ago_s + sum(took_s[:at]) for at in range(len(took_s) + 1)]
        return Trace(before, after, policy, *times_s, **more)  # type: ignore[arg-type]

    def scaler(name: str, has: int, wants: int, policy: str, reason: str, *traces: Trace) -> Scaler:
        status = ScalerStatus(has, wants, policy, reason, [], list(traces))
        return Scaler(name, f"Deployment/{name.partition('/')[2]}", status)

    stuck = {
        "stuck_before": "scheduled",
        "stuck_pod": "ranker-x7k2p",
        "stuck_reason": "Unschedulable: Insufficient nvidia.com/gpu",
    }
    return [
        scaler(
            "ads/ranker",
            6,
            7,
            "Metrics",
            "cpu is at 81% of a target of 70%",
            trace(300, 6, 7, "Metrics", 9, 0.4, **stuck),
        ),
        scaler(
            "search/query",
            *(35, 35, "Prediction", "the forecast needs 35 within 10m"),
            trace(88_000, 26, 32, "Prediction", 2, 0.6, 1.1, 21, 38),
            trace(2400, 29, 35, "Prediction", 1.5, 0.5, 0.9, 6, 35),
        ),
        scaler(
            "shop-web/storefront",
            *(52, 52, "Schedule", "the window office-hours holds 52"),
            trace(95_000, 30, 52, "Schedule", 4, 1.2, 2.5, 31, 12),
            trace(40_000, 30, 38, "Metrics", 13, 0.7, 1.4, 5, 11),
            trace(8600, 32, 52, "Schedule", 3, 1.1, 2.1, 7, 12),
        ),
    ]
