"""Events and ratios that nobody waits for: logged at once, and stored as soon as the store allows."""

import logging
from collections.abc import Sequence

from slackwater_coordinator.events import store as events_store
from slackwater_coordinator.events.store import Event
from slackwater_coordinator.overcommit.ratio import Earned
from slackwater_coordinator.placement import store as placement_store
from slackwater_coordinator.store.database import Database
from slackwater_coordinator.store.executor import StoreExecutor

AT_ONCE = 100
MAX_UNSAVED = 50_000

log = logging.getLogger(__name__)


def log_event(event: Event) -> None:
    fields = {"node": event.node, "workload": event.workload, "reason": event.reason}
    log.info(event.kind, extra={"fields": fields})


class EventRecorder:
    def __init__(self, database: Database) -> None:
        self._executor = StoreExecutor(database, "notes")
        self._unsaved: list[tuple[Event, Earned | None]] = []

    def add(self, event: Event, earned: Earned | None = None) -> None:
        log_event(event)
        if len(self._unsaved) < MAX_UNSAVED:
            self._unsaved.append((event, earned))

    async def save(self) -> None:
        while part := self._unsaved[:AT_ONCE]:
            await self._executor(_save, part)
            del self._unsaved[: len(part)]


def _save(database: Database, unsaved: Sequence[tuple[Event, Earned | None]]) -> None:
    with database.transaction():
        placement_store.save_ratios(
            database, [(event.node, earned) for event, earned in unsaved if event.node and earned]
        )
        events_store.add(database, [event for event, _ in unsaved])
