"""Turns `GET /status` into lines: all of it for `status`, or what fits one screen for `top`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from slackwater_cli.node.workload_table import ABSENT, number, table
from slackwater_cli.output.text import Line, Span, Style, cells, keep_end, padded, visible, wrapped
from slackwater_core.api.agent_status import AgentStatus
from slackwater_core.quantities import format_bytes
from slackwater_core.timestamps import parse_timestamp

PAGE_EVENTS = 10
BAR_WIDTH = 24
_PARTS = ("high", "medium", "low", "low_quota", "host_quota")
_BAR = (("high", "H", Style.BOLD), ("medium", "M", Style.NOTE), ("low", "l", Style.GOOD))
_WOULD = {
    "paced": "would pace",
    "squeezed": "would squeeze",
    "paused": "would pause",
    "evicting": "would evict",
}
_ALARMING = {"degraded", "evict", "kill", "oom_kill", "eviction_failed", "eviction_error", "reclaim_error"}


class Screen(NamedTuple):
    lines: list[Line]
    first: int  # the first workload shown, which may be less than was asked for
    rows: int  # how many there is room for


def page(status: AgentStatus, width: int, order: str, at_most: int | None = None) -> list[Line]:
    """`at_most` bounds the workloads."""
    left_out = len(status["workloads"][at_most:]) if at_most else 0
    more = [[Span(f"{left_out} more; --all shows them", Style.DIM)]] if left_out else []
    events = _events(status, width, PAGE_EVENTS)
    return [
        *_summary(status, width),
        *_warnings(status, width),
        [],
        *_workloads(status, order, slice(at_most), width),
        *more,
        *([[], *events] if events else []),
    ]


def screen(status: AgentStatus, width: int, height: int, order: str, first: int) -> Screen:
    """At most `height` lines. The workloads get most of them."""
    warnings = _warnings(status, width)
    room = max(1, height // 7)
    if len(warnings) > room:
        note = f"! `slackwater status` shows the warnings in full ({len(status['warnings'])})"
        warnings = [*warnings[: room - 1], [Span(note, Style.NOTE)]]
    gap: list[Line] = [[]] * (height > 16)
    above = [*_summary(status, width), *warnings, *gap][: max(0, height - 4)]
    count = len(status["workloads"])
    room = height - len(above) - 1  # beneath the table's heading
    events = _events(status, width, max(room // 3 if room > 5 else 0, room - max(count, 1) - len(gap)))
    below = [*gap, *events] if events else []
    rows = max(1, room - len(below))
    rows = rows if count <= rows else max(1, rows - 1)
    first = max(0, min(first, count - rows))
    lines = [*above, *_workloads(status, order, slice(first, first + rows), width)]
    if count > rows:
        hidden = ((first, "above"), (count - first - rows, "below"))
        lines.append([Span(", ".join(f"{many} more {where}" for many, where in hidden if many), Style.DIM)])
    return Screen([*lines, *below][:height], first, rows)


def _summary(status: AgentStatus, width: int) -> list[Line]:
    mode = visible(status["mode"])
    workloads = status["workloads"]
    degraded = sum(bool(entry.get("degraded")) for entry in workloads)
    probes = (f"{probe} {backend or 'absent'}" for probe, backend in status.get("probes", {}).items())
    titles = "".join(f" {part.replace('_', ' '):>{_width_of(part)}}" for part in _PARTS)
    return [
        [
            Span(keep_end(visible(status.get("node", "node")), max(12, width - 56)), Style.BOLD),
            Span(f"  {mode}", Style.PLAIN if mode == "enforce" else Style.NOTE),
            Span(f"  {len(workloads)} workload{'s' * (len(workloads) != 1)}, "),
            Span(f"{degraded} degraded", Style.BAD if degraded else Style.PLAIN),
        ],
        [Span(visible(f"cgroup v{status.get('cgroup_version')}  probes: {', '.join(probes)}"), Style.DIM)],
        [Span(f"{'':6}{titles}", Style.DIM)],
        _resource("cores", status["cpu"], "cores", "{:.2f}".format, width),
        _resource("memory", status.get("memory", {}), "bytes", format_bytes, width),
    ]


def _width_of(part: str) -> int:
    return max(7, len(part) + 1)


def _resource(
    title: str, values: Mapping[str, Any], unit: str, spell: Callable[[float], str], width: int
) -> Line:
    amounts = {part: values.get(f"{part}_{unit}") for part in _PARTS}
    text = f"{title:6}" + "".join(f" {number(amounts[part], spell):>{_width_of(part)}}" for part in _PARTS)
    room = min(BAR_WIDTH, width - len(text) - 4)
    if room < 10 or not amounts["host_quota"] or any(amounts[tier] is None for tier, _, _ in _BAR):
        return [Span(text)]
    bar = []
    used = 0.0
    filled = 0
    for tier, letter, style in _BAR:
        used += amounts[tier] or 0
        length = min(room, round(room * used / amounts["host_quota"])) - filled
        bar.append(Span(letter * length, style))
        filled += length
    return [Span(f"{text}  ["), *bar, Span("." * (room - filled), Style.DIM), Span("]")]


def _warnings(status: AgentStatus, width: int) -> list[Line]:
    return [
        [Span(f"{' ' if at else '!'} {part}", Style.NOTE)]
        for warning in status.get("warnings", ())
        for at, part in enumerate(wrapped(visible(warning), width - 2))
    ]


def _workloads(status: AgentStatus, order: str, shown: slice, width: int) -> list[Line]:
    if not status["workloads"]:
        return [[Span("No cgroup matches a [[workloads]] rule, so everything counts as high.")]]
    entries = status["workloads"]
    if status["mode"] == "observe":
        entries = [one | {"response": _WOULD.get(one.get("response") or "")} for one in entries]
    return table(entries, order, shown, width)


def _events(status: AgentStatus, width: int, at_most: int) -> list[Line]:
    """A heading and the newest events, in `at_most` lines."""
    events = status.get("events", [])[::-1][: max(0, at_most - 1)]
    if not events:
        return []
    actions = [visible(event["action"]) + " (dry run)" * bool(event.get("dry_run")) for event in events]
    names = [keep_end(visible(event.get("workload") or ABSENT), max(12, width // 4)) for event in events]
    action_width = max(6, *map(cells, actions))
    name_width = max(8, *map(cells, names))
    heading = f"{'TIME':8} {'ACTION':{action_width}} {'WORKLOAD':{name_width}} WHY"
    lines = [[Span(heading, Style.HEADING)]]
    for event, action, name in zip(events, actions, names, strict=True):
        lines.append(
            [
                Span(f"{parse_timestamp(event['time']).astimezone():%H:%M:%S} ", Style.DIM),
                Span(padded(action, action_width), Style.BAD if event["action"] in _ALARMING else Style.BOLD),
                Span(f" {padded(name, name_width)} {visible(event['reason'])}"),
            ]
        )
    return lines
