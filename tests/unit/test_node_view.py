"""The lines of `status` and `top`, from made-up answers of the agent."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.support import GIB, MIB, slackwater
from slackwater_cli.node.status_view import page, screen
from slackwater_cli.options import ORDERS
from slackwater_cli.output.text import UNLIMITED, cells, keep_end, painted, visible, wrapped
from slackwater_core.api.agent_status import LatencyStatus

POD = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod"


def entry(name, tier="high", **fields):
    return {"name": name, "tier": tier, "cpu_cores": 0.1, "degraded": [], "culprit": None, **fields}


def event(workload, action="squeeze", reason="to 0.50 cores", **fields):
    time = "2026-01-05T10:00:00.000+00:00"
    return {"time": time, "action": action, "workload": workload, "reason": reason, **fields}


def node(workloads, **fields):
    cores = {"high": 1.0, "medium": 0.5, "low": 1.5, "low_quota": 2.5, "host_quota": 4}
    return {
        "node": "web-1",
        "mode": "enforce",
        "cgroup_version": 2,
        "probes": {"runqueue": "libbpf", "memory_stall": "libbpf", "cpi": None},
        "cpu": {f"{part}_cores": value for part, value in cores.items()},
        "workloads": workloads,
        **fields,
    }


def crowded():
    workloads = [entry(f"shop/web{at:03}", runqueue_p99_seconds=at / 1e6) for at in range(200)]
    workloads += [entry(f"{POD}{at:03}.slice", "low", memory_working_set_bytes=at * MIB) for at in range(200)]
    workloads[7] |= {"degraded": ["memory_stall", "runqueue"], "culprit": f"{POD}042.slice"}
    workloads[242] |= {"response": "squeezed"}
    events = [event(f"{POD}{at:03}.slice") for at in range(100)]
    return node(workloads, events=events, warnings=["the settings file is not in force"])


def plain(lines, width=UNLIMITED):
    return painted(lines, width, in_colour=False)


def row_of(name, status):
    lines = plain(page(status, UNLIMITED, "worst"))
    heading = next(line for line in lines if line.startswith("WORKLOAD"))
    return dict(zip(heading.split(), next(x for x in lines if x.startswith(name)).split(), strict=False))


def test_a_crowded_node_shows_its_trouble_in_80_by_24():
    view = screen(crowded(), 80, 23, "worst", 0)
    lines = plain(view.lines, 80)
    at = next(at for at, line in enumerate(lines) if line.startswith("WORKLOAD"))
    assert re.fullmatch(r"shop/web007 +high .* memory_stall\+1 ….*pod042.slice", lines[at + 1])
    assert re.fullmatch(r"….*pod042.slice +low .* squeezed", lines[at + 2])
    assert lines[at + 3].startswith("shop/web199")  # the longest wait among the rest
    assert view.rows >= 8
    assert f"{400 - view.rows} more below" in lines
    assert "! the settings file is not in force" in lines
    assert "pod099.slice to 0.50 cores" in lines[-4]  # the newest event comes first
    assert len(lines) == 23


def test_a_probe_that_is_not_loaded_is_called_absent():
    shown = "\n".join(plain(page(node([]), UNLIMITED, "worst")))
    assert "runqueue libbpf" in shown
    assert "cpi absent" in shown


def test_an_agent_that_only_observes_shows_no_step_as_taken():
    lines = plain(page(node([entry("etl", "low", response="squeezed")], mode="observe"), UNLIMITED, "worst"))
    assert next(line for line in lines if line.startswith("etl")).endswith(" would squeeze")


def test_scrolling_reaches_every_workload_and_stops_at_the_last():
    status, seen, first = crowded(), set(), 0
    for _ in range(60):
        view = screen(status, 200, 23, "name", first)
        seen |= {line.split()[0] for line in plain(view.lines) if line}
        first = view.first + view.rows
    assert {workload["name"] for workload in status["workloads"]} <= seen
    assert view.first == 400 - view.rows
    assert f"{view.first} more above" in plain(view.lines)


@pytest.mark.parametrize("order", ORDERS)
def test_each_order_puts_its_own_first(order):
    workloads = [
        entry("z-worst", degraded=["cpi"], cpu_cores=None),
        entry("z-cpu", cpu_cores=3),
        entry("z-memory", memory_working_set_bytes=GIB),
        entry("z-wait", "low", runqueue_p99_seconds=0.5),
        entry("z-stall", memory_stall_share={"direct": 0.2, "limit": 0.1}),
        entry("a-name"),
    ]
    assert plain(page(node(workloads), 80, order))[7].split()[0][2:] == order


def test_an_absent_signal_is_a_dash_and_a_measured_nothing_is_zero():
    quiet = {"memory_working_set_bytes": 0, "memory_stall_share": {"direct": 0}, "cpi": 1.25}
    status = node([entry("blind", cpu_cores=None), entry("quiet", cpu_cores=0, **quiet)])
    assert [*row_of("blind", status).values()] == ["blind", "high", "-", "-", "-", "-", "-"]
    assert [*row_of("quiet", status).values()] == ["quiet", "high", "0.00", "0", "-", "0%", "1.25"]
    assert row_of("memory", status).popitem()[1] == "-"


def test_the_bar_is_to_the_scale_of_the_host_quota():
    assert plain(page(node([]), 100, "worst"))[3].endswith("[HHHHHHMMMlllllllll......]")


def test_what_a_dry_run_only_wanted_says_so():
    status = node([], events=[event("batch/etl", "evict", dry_run=True)])
    assert "evict (dry run) batch/etl" in plain(page(status, 80, "worst"))[-1]


def test_a_page_says_how_many_it_left_out():
    assert "375 more; --all shows them" in plain(page(crowded(), 80, "worst", at_most=25))


def test_warnings_that_do_not_fit_are_counted():
    lines = plain(screen(node([entry("web")], warnings=["careful"] * 9), 80, 23, "worst", 0).lines)
    assert "! `slackwater status` shows the warnings in full (9)" in lines
    assert any(line.startswith("web ") for line in lines)


def test_names_are_spelt_out_and_never_obeyed():
    assert visible("[red]a\x1b[2J\n\u202e\x9b\udcff é") == r"[red]a\x1b[2J\n\u202e\x9b\xff é"


def test_wide_letters_count_twice():
    assert keep_end("批处理/夜间任务", 8) == "…间任务"
    assert wrapped("夜间任务 ab cd", 5) == ["夜间", "任务", "ab cd"]


texts = st.text(st.characters() | st.sampled_from("\x1b\n\r\x07\x9b夜[]"), min_size=1, max_size=90)


@given(st.lists(texts, max_size=30), texts, st.integers(1, 140), st.integers(1, 50), st.integers(0, 99))
def test_any_text_fits_any_screen_and_holds_no_control(names, text, width, height, first):
    workloads = [entry(name, degraded=[text], culprit=text) for name in names]
    status = node(workloads, node=text, warnings=[text], events=[event(text, reason=text)])
    lines = plain(screen(status, width, height, "worst", first).lines, width)
    assert len(lines) <= height
    assert all(cells(line) <= width and line.isprintable() for line in lines)


@pytest.mark.parametrize("interval", ["0", "5", "2h", "soon"])
def test_a_bad_interval_is_one_message(interval):
    result = slackwater("top", "--interval", interval)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "--interval" in result.stderr


def test_help_and_status_import_nothing_heavy():
    program = (
        "import sys, slackwater_cli.main, slackwater_cli.node.agent_client, slackwater_cli.node.status_view;"
        "slackwater_cli.main.parser(['status']); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"rich", "psutil", "prometheus_client", "ctypes", "dataclasses", "slackwater_core.settings"}
    assert not heavy & set(modules)


@pytest.mark.parametrize(
    ("figures", "shown"),
    [
        ({"p99_seconds": 0.008, "objective_seconds": 0.02}, "8ms/20ms"),
        ({"p99_seconds": 0.003, "quiet_p99_seconds": 0.002}, "3ms 1.5x"),
        ({"source": "queue_wait", "p99_at_least_seconds": 0.001, "objective_seconds": 0.02}, ">1ms/20ms"),
        ({"source": None, "objective_seconds": 0.02}, "-/20ms"),
        ({"p99_seconds": 0.05, "objective_seconds": 0.02, "cause": "not_batch"}, "no job"),
    ],
)
def test_a_services_p99_stands_against_its_objective_or_its_quiet_self(figures, shown):
    latency = dict.fromkeys(LatencyStatus.__annotations__) | {"source": "turnaround"} | figures
    assert f" {shown}" in plain(page(node([entry("web", latency=latency)]), 80, "worst"))[-1]
