"""The evictions and other steps in an agent's report, as events."""

from collections.abc import Iterator

from slackwater_coordinator.events.store import Event
from slackwater_core.api.events import EventKind
from slackwater_core.protocol import coordinator_pb2 as wire
from slackwater_core.protocol.contract import SLOT_S, StepKind

_KINDS = {kind.value: EventKind(kind.value) for kind in StepKind}


def events_in(node: str, report: wire.Report) -> Iterator[Event]:
    """Each comes again with every report of its period, and has the same `once` each time."""

    def timely(at_s: float) -> float:
        """It may be from before the agent's clock was put right, which is no ground to refuse the period."""
        measured_s = report.measured_unix_seconds
        return at_s if abs(at_s - measured_s) < 2 * SLOT_S else measured_s

    for step in report.steps:
        if kind := _KINDS.get(step.kind):
            once = f"agent {node} {step.unix_seconds:.6f} {kind} {step.workload}"
            yield Event(timely(step.unix_seconds), kind, node, step.workload or None, step.reason, once)
    for one in report.evictions:
        once = f"evicted {node} {one.unix_seconds} {one.workload}"
        yield Event(timely(one.unix_seconds), EventKind.EVICTED, node, one.workload, one.reason, once)
