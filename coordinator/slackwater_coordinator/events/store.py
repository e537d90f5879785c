"""Every decision, with its reason."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from slackwater_coordinator.events.actions import ACTION_SQL
from slackwater_coordinator.history.store import FINE_S
from slackwater_coordinator.store.database import Database
from slackwater_core.api.events import EventKind

MAX_EVENTS = 2_000_000
_PRUNED_AT_ONCE = 1000
_HOLDS = (
    "lower(COALESCE(node, '') || ' ' || COALESCE(workload, '') || ' ' || reason) LIKE lower(?) ESCAPE '!'"
)


_KINDS = {kind.value: kind for kind in EventKind}  # any other is damage, or a newer release's


class Event(NamedTuple):
    at_s: float
    kind: EventKind
    node: str | None
    workload: str | None
    reason: str
    once: str | None = None  # of events with the same text here, only the first is kept


def add(database: Database, events: Sequence[Event]) -> None:
    """Within the caller's transaction. They are numbered, and so listed, by their times."""
    columns = ", ".join(Event._fields)
    by_time = sorted(events, key=lambda event: event.at_s)
    if not (database.is_shared and events):
        database.insert(f"events ({columns})", by_time, "ON CONFLICT DO NOTHING")
        return
    # Two replicas cannot deadlock if both insert in the order of `once`, so the numbers are drawn first.
    numbers = database.run(
        "SELECT nextval('events_id_seq') FROM generate_series(1, CAST(? AS INTEGER)) ORDER BY 1", len(events)
    )
    numbered = sorted(zip(numbers, by_time, strict=True), key=lambda pair: pair[1].once or "")
    rows = [(*number, *event) for number, event in numbered]
    database.insert(f"events (id, {columns})", rows, "ON CONFLICT DO NOTHING")


def newest(
    database: Database,
    limit: int,
    before: int | None = None,
    kind: EventKind | None = None,
    node: str | None = None,
    workload: str | None = None,
    action: str | None = None,
    search: str | None = None,
) -> list[tuple[int, Event]]:
    tests = {"id < ?": before, "kind = ?": kind, "node = ?": node, "workload = ?": workload}
    given = {test: value for test, value in tests.items() if value is not None}
    conditions = list(given)
    values = list(given.values())
    if actions := action.split(",") if action else []:
        conditions.append(f"{ACTION_SQL} IN ({', '.join('?' * len(actions))})")
        values += actions
    for word in set((search or "").split()):
        conditions.append(_HOLDS)
        values.append("%" + re.sub("[!%_]", r"!\g<0>", word) + "%")
    rows = database.run(
        "SELECT id, at_s, kind, node, workload, reason FROM events "
        f"WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY id DESC LIMIT ?",
        *values,
        limit,
    )
    return [
        (number, Event(at_s, _KINDS[word], *rest)) for number, at_s, word, *rest in rows if word in _KINDS
    ]


def prune(database: Database, now_s: float) -> bool:
    """A few of the oldest. True if there may be more."""
    with database.transaction(is_durable=False):
        return bool(
            database.run(
                f"""DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT {_PRUNED_AT_ONCE})
                    AND (at_s < ? OR id <= (SELECT MAX(id) FROM events) - ?) RETURNING 1""",
                now_s - FINE_S,
                MAX_EVENTS,
            )
        )
