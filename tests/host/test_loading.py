"""The choice of a loader, and the BCC loader's dealings with a helper that is a stand-in."""

import contextlib
import errno
import os
import sys
from pathlib import Path

import psutil
import pytest

from harness.support import children_running, eventually, need
from slackwater_agent.probes import bcc, libbpf, loading
from slackwater_agent.probes.maps import ProbeError
from slackwater_agent.sensors.optional_sensors import opening
from slackwater_agent.settings import Backend
from slackwater_agent.settings_file import SettingsFile
from slackwater_core.settings import build
from slackwater_demo.agent_process import AgentProcess

HAND_OVER = """
import os, socket, sys
fds = [os.memfd_create(name) for name in ("first", "second", "link")]
socket.send_fds(socket.socket(fileno=int(sys.argv[2])), [b"workloads totals"], fds)
"""
HANG = "import time; time.sleep(600)"


@pytest.fixture
def headers(tmp_path, monkeypatch):
    (tmp_path / "include/linux").mkdir(parents=True)
    (tmp_path / "include/linux/kconfig.h").touch()
    monkeypatch.setenv("BCC_KERNEL_SOURCE", str(tmp_path))
    return tmp_path


@pytest.fixture
def helper(tmp_path, monkeypatch, headers):
    """Whatever it does, it must leave no descriptor and no process behind."""
    monkeypatch.setattr(bcc, "PYTHONS", (tmp_path / "absent", Path(sys.executable)))
    monkeypatch.setattr(bcc, "HELPER", tmp_path / "helper.py")
    process = psutil.Process()
    before = process.num_fds(), process.children()
    yield bcc.HELPER.write_text
    assert (process.num_fds(), process.children()) == before


def test_auto_falls_back_and_keeps_the_descriptors_to_itself(helper, monkeypatch, tmp_path):
    helper(HAND_OVER)
    monkeypatch.setattr(libbpf, "KERNEL_BTF", tmp_path / "absent")
    with contextlib.closing(loading.load("runqueue", Backend.AUTO)) as loaded:
        assert loaded.backend == "bcc"
        assert "second" in os.readlink(f"/proc/self/fd/{loaded.maps['totals']}")
        assert ["link" in os.readlink(f"/proc/self/fd/{fd}") for fd in loaded.links] == [True]
        assert not any(map(os.get_inheritable, [*loaded.maps.values(), *loaded.links]))


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (Backend.AUTO, "^libbpf: the kernel has no BTF.*; bcc: BCC is not installed"),
        (Backend.LIBBPF, "^libbpf: [^;]*$"),
        (Backend.BCC, "^bcc: BCC is not installed"),
    ],
)
def test_the_error_gives_the_reason_of_each_loader_tried(helper, monkeypatch, tmp_path, backend, message):
    helper("import not_bcc")
    monkeypatch.setattr(libbpf, "KERNEL_BTF", tmp_path / "absent")
    with pytest.raises(ProbeError, match=message):
        loading.load("runqueue", backend)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("", "without an answer"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
        (f"{HAND_OVER}\nsys.exit('late trouble')", "late trouble"),
        (HAND_OVER.replace(', "link"', ""), "not all"),
    ],
    ids=["silent", "killed", "fails after handing over", "attaches nothing"],
)
def test_a_failing_helper(helper, program, message):
    helper(program)
    with pytest.raises(ProbeError, match=message):
        bcc.load("runqueue")


def test_a_loader_that_runs_out_of_descriptors_costs_only_its_probe(sandbox, monkeypatch):
    def load(*_):
        raise OSError(errno.ENFILE, "Too many open files in system")

    monkeypatch.setattr(loading, "load", load)
    with opening(sandbox.layout, build(SettingsFile, {})) as instruments:
        assert (instruments.result().runqueue, instruments.result().memory_stall) == (None, None)


def test_compiling_is_bounded(helper, monkeypatch):
    helper(HANG)
    monkeypatch.setattr(bcc, "PATIENCE_S", 0.3)
    with pytest.raises(ProbeError, match="took more than"):
        bcc.load("runqueue")


@pytest.fixture
def real_bcc():
    try:
        bcc.check_installed()
    except ProbeError:
        need(False, "BCC: apt-get install python3-bpfcc")


def test_the_compilers_first_error_is_the_reason(real_bcc, headers):
    (headers / "include/linux/kconfig.h").write_text("#error these are not headers\n")
    with pytest.raises(ProbeError, match=r"kconfig.h.*error: these are not headers$"):
        bcc.load("runqueue")


def test_sigterm_ends_an_agent_that_is_still_compiling(real_bcc, sandbox, headers):
    os.mkfifo(headers / "endless.h")  # the compiler waits on it for ever
    (headers / "include/linux/kconfig.h").write_text(f'#include "{headers}/endless.h"\n')
    agent = AgentProcess(sandbox, {"agent": {"probes": "bcc"}}).start(wait=False)
    (compiler,) = eventually(lambda: children_running(agent.process.pid, str(bcc.HELPER)))
    assert agent.stop() == 0
    assert not compiler.is_running()
    reasons = {line["reason"] for line in agent.logged("probe_absent") if line["probe"] != "cpi"}
    assert reasons == {"bcc: the agent is stopping", 'it needs libbpf, and agent.probes is "bcc"'}
