"""Goes round the fleet for what only time brings about: ratios, lapsed reservations, silence and heat."""

import math
import time

from slackwater_analytics.packing.model import Node
from slackwater_coordinator.context import Context
from slackwater_coordinator.events.recorder import EventRecorder
from slackwater_coordinator.events.store import Event
from slackwater_coordinator.fleet.state import FORGET_S
from slackwater_coordinator.ingest.report_consumer import ReportConsumer
from slackwater_coordinator.overcommit.ratio import FORFEIT_S, ONE, Earned, next_earned
from slackwater_coordinator.placement.placer import Placer
from slackwater_core.api.events import EventKind
from slackwater_core.protocol.contract import SLOT_S
from slackwater_core.service.periodic import in_turns


class NodeMonitor:
    def __init__(
        self, context: Context, recorder: EventRecorder, placer: Placer, report_consumer: ReportConsumer
    ) -> None:
        self._context = context
        self._recorder = recorder
        self._placer = placer
        self._report_consumer = report_consumer
        self._troubles: dict[str, EventKind] = {}

    async def sweep(self) -> None:
        context = self._context
        fleet = self._context.fleet
        heard_s = max((entry.node.reported_s for entry in fleet.entries.values()), default=math.inf)
        async for name in in_turns(dict.fromkeys([*fleet.entries, *fleet.reserved_nodes()])):
            now_s = time.time()
            entry = fleet.entries.get(name)
            if not context.has_heard(name, now_s):
                continue
            if entry:
                self._watch(entry.node, now_s)
            if now_s - heard_s > 2 * FORFEIT_S:  # from no node at all: our own clock or network is at fault
                continue
            if entry:
                self._step_ratio(entry.node, now_s)
                if now_s - entry.node.reported_s > FORGET_S:
                    fleet.forget(name)
                    self._report_consumer.send_policies([name])
                    self._troubles.pop(name, None)
            for reservation, reason in list(fleet.lapsed(name, now_s)):
                await self._placer.release(reservation.placement.request.name, reason, reservation.placement)

    def _watch(self, node: Node, now_s: float) -> None:
        before = self._troubles.get(node.name)
        load = node.loads[0]
        if node.is_stale(now_s, self._context.settings.coordinator.stale_after_s):
            kind = EventKind.STALE
        elif node.hot_since_s is not None:
            kind = EventKind.HOT
        elif self._troubles.pop(node.name, None) is EventKind.HOT:
            kind = EventKind.COOLED
        else:
            return
        if kind is before:
            return
        if kind is not EventKind.COOLED:
            self._troubles[node.name] = kind
        reason = (
            node.staleness(now_s)
            if kind is EventKind.STALE
            else f"its services used {load[0] / node.capacity[0]:.0%} of its CPU "
            f"and {load[1] / node.capacity[1]:.0%} of its memory, averaged over up to 5 minutes"
        )
        once = f"{kind} {node.name} {node.reported_s // SLOT_S:.0f}"  # every replica sees it
        self._recorder.add(Event(now_s, kind, node.name, None, reason, once))

    def _step_ratio(self, node: Node, now_s: float) -> None:
        fleet = self._context.fleet
        before = fleet.earned.get(node.name) or Earned(ONE, 0)
        if change := next_earned(node, before, self._context.settings, now_s):
            earned, why = change
            fleet.set_earned(node.name, earned)
            steps = (
                f"{resource} from {old:g} to {new:g}"
                for resource, old, new in zip(("CPU", "memory"), before.ratio, earned.ratio, strict=True)
                if old != new
            )
            once = f"ratio {node.name} {before.since_s or now_s // SLOT_S}"
            self._recorder.add(
                Event(now_s, EventKind.RATIO, node.name, None, f"{', '.join(steps)}: {why}", once), earned
            )
