import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from slackwater_agent.cgroups.layout import cgroup_of, find_layout
from slackwater_agent.demo import client, story
from slackwater_core.errors import InputError
from tests.support import SLACKWATER, need_program, slackwater


@pytest.fixture
def leaves_nothing(root):
    def traces():
        hierarchies = set(find_layout(Path("/sys/fs/cgroup")).values())
        places = [Path("/var/tmp"), *(Path(one.path(cgroup_of(one))) for one in hierarchies)]
        programs = {
            one.pid for one in psutil.process_iter(["name"]) if one.info["name"].startswith(story.PROGRAMS)
        }
        return {path for place in places for path in place.glob("slackwater-*")} | programs

    for program in story.PROGRAMS:
        need_program(program)
    before = traces()
    yield
    assert traces() <= before


def test_the_demo_prints_a_table_and_writes_one_self_contained_page(leaves_nothing, tmp_path):
    result = slackwater("demo", "--seconds", 2, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    node_cpu = [int(share) for share in re.findall(r"x +(\d+)%", result.stdout)]
    assert node_cpu[0] < min(node_cpu[1:])
    assert "runqueue libbpf" in result.stdout
    assert "Gone: batch/large." in result.stdout
    (page,) = tmp_path.iterdir()
    assert not re.search(r"<script|src=|href=|url\(", page.read_text())
    timeline, memory = map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page.read_text()))
    assert len(timeline.findall("{*}polyline")) == 4, "three of latency, and the quota"
    assert len(memory.findall("{*}polygon")) == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_sandbox_goes_with_an_owner_that_handles_no_signal(leaves_nothing, number):
    script = (
        "import os, signal, time; from slackwater_agent.demo.sandbox import Sandbox\n"
        f"signal.signal({number}, signal.SIG_DFL)\n"
        "with Sandbox() as sandbox:\n"
        f"    sandbox.spawn('job', ['sleep', '9']); os.kill(os.getpid(), {number}); time.sleep(9)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(leaves_nothing, tmp_path, number):
    command = [*SLACKWATER, "demo", "--seconds", "2"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as demo:
        assert any("Slackwater" in line for line in demo.stderr)
        os.killpg(demo.pid, number)
        assert (demo.wait(60), demo.stderr.read()) == (128 + number, "")
    assert list(tmp_path.iterdir()) == []


def test_without_root_and_programs_it_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(InputError, match=r"needs root.*apt-get install redis-server stress-ng"):
        story.check_needs()


def test_the_clients_schedule_is_seeded_and_follows_the_phases():
    offsets_s = client.schedule([(10, 100), (10, 1000)], seed=3)
    assert offsets_s == sorted(offsets_s) == client.schedule([(10, 100), (10, 1000)], seed=3)
    assert sum(offset_s < 10 for offset_s in offsets_s) == pytest.approx(1000, rel=0.1)
    assert len(offsets_s) == pytest.approx(11000, rel=0.05)
