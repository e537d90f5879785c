"""docs/guides/bare-metal.md from top to bottom, on one install. The last test removes it."""

import contextlib
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.support import MIB, SETTING_FILES, SLEEP, SPIN, eventually
from slackwater_agent.cgroups import files
from slackwater_agent.cgroups.layout import find_layout
from slackwater_agent.sensors.cgroup_counters import Counters
from tests.guest.inside.machine import (
    CGROUPS,
    SETTINGS,
    configure,
    cores_used,
    is_bound,
    logged,
    manual,
    quota_cores,
    read,
    sh,
    show,
    status,
    thorough,
    tiers,
    write_settings,
)

LOW = "slackwater_low.slice"
# Emulation makes every service look degraded, and a response would only get in these tests' way.
ONE_CORE = '[cpu]\nhost_quota = "1"\nlow_floor = "300m"\n[response]\nlast_step = "report"\n'
TWO_SPINNERS = ["sh", "-c", f"{SPIN[-1]} & {SPIN[-1]}"]
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
DROP_INS = Path("/run/systemd/system/slackwater.service.d")
PATIENCE_S = 60
# Emulated, compiling a probe can take longer than the two minutes that the agent allows.
PATIENT_WITH_BCC = """
TimeoutStartSec=infinity
ExecStart=
ExecStart=/opt/slackwater/bin/python -c \\
    "from slackwater_agent.probes import bcc; bcc.PATIENCE_S = 400; import slackwater_cli.__main__" \\
    agent --config /etc/slackwater/agent.toml
"""


def machine():
    """All that an install could leave behind."""
    paths = sh("find /etc/systemd /usr/local/bin; find /etc /opt /var/lib -maxdepth 1").split()
    units = sh("systemctl list-units --all --plain --no-legend 'slackwater*'")
    cgroups = ("", "system.slice", "system.slice/dbus.service")
    values = {(cgroup, name): read(f"{cgroup}/{name}") for cgroup in cgroups for name in SETTING_FILES}
    return (
        sorted(paths),
        units,
        values,
        [name for name in files.children(str(CGROUPS)) if "slackwater" in name],
    )


@pytest.fixture(scope="module", autouse=True)
def before_install():
    before = machine()
    print(sh(*manual("Install")))
    return before


@pytest.fixture(autouse=True)
def later():
    """Takes commands to run after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda script: stack.callback(sh, script, check=False)


@pytest.fixture
def service(later):
    def start(name, command, *properties):
        later(f"systemctl kill --signal=KILL {name}; systemctl stop {name}")
        sh(
            shlex.join(
                ["systemd-run", "--collect", f"--unit={name}", *(f"-p{p}" for p in properties), *command]
            )
        )

    return start


@pytest.fixture
def drop_in(later):
    def add(text):
        later(f"systemctl stop slackwater; rm -r {DROP_INS}; systemctl daemon-reload")
        DROP_INS.mkdir()
        (DROP_INS / "test.conf").write_text(text)
        sh("systemctl daemon-reload")

    return add


@contextlib.contextmanager
def agent_held_still():
    pid = int(show("MainPID"))
    sh("systemctl service-watchdogs no")  # on a busy host, a daemon-reload can outlast the watchdog
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
        time.sleep(2)
        sh("systemctl service-watchdogs yes")


@contextlib.contextmanager
def run_low(*command):
    with subprocess.Popen(["slackwater", "run", "--tier", "low", "--name", "job", "--", *command]) as process:
        scope = f"job-{process.pid}.scope"
        try:
            eventually(lambda: tiers().get(f"{LOW}/{scope}") == "low", PATIENCE_S)
            yield process, f"{LOW}/{scope}"
        finally:
            sh(f"systemctl stop {scope}", check=False)


def test_the_hardened_unit_runs_with_its_probes():
    assert (show("ActiveState"), show("UnitFileState")) == ("active", "enabled")
    probes = status()["probes"]
    assert (probes["runqueue"], probes["memory_stall"], probes["disk"]) == ("libbpf",) * 3
    assert tiers()["system.slice/dbus.service"] == "high"
    assert quota_cores("slackwater.service") == 1
    assert read("slackwater.service/memory.max") == str(512 * MIB)
    assert "cpu" not in read("system.slice/cgroup.subtree_control").split()
    assert files.read(f"/proc/{show('MainPID')}/oom_score_adj") == "-900"
    assert "/etc/systemd/system/slackwater" not in sh("journalctl --quiet --boot --priority=warning _PID=1")


def test_systemd_finds_the_unit_hardened():
    score = float(re.findall(r"level for \S+ ([0-9.]+)", sh("systemd-analyze security slackwater"))[0])
    print(f"systemd-analyze security: {score}", file=sys.__stdout__)
    assert score <= 4.0


def test_run_makes_a_scope_and_leaves_none():
    assert re.fullmatch(rf"0::/{LOW}/sh-[0-9]+\.scope", sh(*manual("Run a command in a tier")))
    eventually(lambda: not files.children(f"{CGROUPS}/{LOW}"))


def test_run_passes_on_input_arguments_and_the_exit_status():
    script = 'cat; echo "$0"; cut -d/ -f2 /proc/self/cgroup; exit 42'
    command = ["slackwater", "run", "--tier", "medium", "--", "sh", "-c", script, "${HOME} $$"]
    done = subprocess.run(command, input="in\n", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (42, "")
    assert done.stdout == "in\n${HOME} $$\nslackwater_medium.slice\n"
    eventually(lambda: not files.children(f"{CGROUPS}/{LOW}"))


def test_run_tells_another_user_to_use_sudo():
    may_read = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]  # Python may be in /root
    command = [*AS_NOBODY, *may_read, "/usr/local/bin/slackwater", "run", "--tier", "low", "echo", "ran"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith("use sudo\n")


def test_the_quota_holds_and_outlives_daemon_reload_and_set_property(later):
    later(f"systemctl revert {LOW}")
    configure(ONE_CORE)
    with run_low(*TWO_SPINNERS) as (process, _):
        eventually(lambda: is_bound(LOW))
        eventually(lambda: 0.1 < cores_used(LOW) < 1.1)  # each write of a rising limit refills it
        for upset in ("daemon-reload", f"set-property --runtime {LOW} CPUWeight=7"):
            with agent_held_still():
                sh(f"systemctl {upset}")
                eventually(lambda: (quota_cores(LOW), read(f"{LOW}/cpu.idle")) == (math.inf, "0"))
            eventually(lambda: is_bound(LOW))

        def lower_the_limit():
            """Emulated, this can fall between the agent's last read and its write."""
            sh(f"systemctl set-property --runtime {LOW} CPUQuota=13%")
            time.sleep(1)
            return quota_cores(LOW) == 0.13

        eventually(lower_the_limit)
        eventually(lambda: is_bound(LOW))
        for _ in range(40):
            time.sleep(0.05)
            assert quota_cores(LOW) == 0.13
        sh(manual("Stop and uninstall")[0])
        assert show("Result") == "success"
        left = [read(f"{LOW}/{name}") for name in ("cpu.max", "cpu.idle", "cpu.weight", "memory.high")]
        assert left == ["13000 100000", "0", "7", "max"]
        process.terminate()
        assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM


@thorough
def test_a_running_service_gets_a_tier_by_a_reload_and_a_bad_file_changes_nothing(service):
    cgroup, heading = "system.slice/backup.service", "Give a service a tier"
    configure(ONE_CORE)
    service("backup", SLEEP)
    pids = show("MainPID"), show("MainPID", "backup")
    eventually(lambda: tiers().get(cgroup) == "high")
    assert read(f"{cgroup}/cpu.max") is None

    write_settings(ONE_CORE + manual(heading, "toml")[0])
    sh(*manual(heading))
    eventually(lambda: is_bound(cgroup))
    with agent_held_still():
        sh("systemctl daemon-reload")
        eventually(lambda: not is_bound(cgroup))
    eventually(lambda: is_bound(cgroup))

    SETTINGS.write_text("[cpu]\nhost_qouta = 1\n")
    assert sh("systemctl reload slackwater 2>/dev/null || echo refused") == "refused"
    assert "did you mean 'host_quota'" in sh("journalctl --output=cat --lines=20 --identifier=slackwater")
    assert is_bound(cgroup)
    assert (show("MainPID"), show("MainPID", "backup")) == pids

    configure("")
    eventually(lambda: read(f"{cgroup}/cpu.max") is None and read(f"{cgroup}/memory.high") == "max")


def watermarks_below_use(by_bytes):
    """Not below the working set: nobody is evicted for the page cache that an install leaves."""
    memory = Counters(find_layout(CGROUPS)).host_memory()
    above = 100 * (memory.pinned_bytes - by_bytes) // status()["memory"]["capacity_bytes"]
    return f'[memory]\nevict_above = "{above}%"\nevict_until = "{above - 1}%"\n'


def holding(size_mib):
    return f"dd if=/dev/zero bs={size_mib}M count=1 | sleep 600"


def test_memory_evicts_another_users_job():
    configure("")
    with run_low(*AS_NOBODY, "sh", "-c", holding(200)) as (process, cgroup):
        eventually(lambda: (status()["memory"]["low_bytes"] or 0) > 200 * MIB, PATIENCE_S)
        pids = files.pids(f"{CGROUPS}/{cgroup}")
        eventually(lambda: {files.read(f"/proc/{pid}/oom_score_adj") for pid in pids} == {"1000"})
        configure(watermarks_below_use(100 * MIB))
        assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM
        assert eventually(lambda: logged("evict"))[-1]["workload"] == cgroup  # journald may lag


def test_an_evicted_service_has_its_own_time_to_stop_and_ends_as_a_failure(later):
    units = {"plain": "", "tidy": "trap 'sleep 13; : >/run/checkpoint; exit 0' TERM;"}
    later(f"systemctl reset-failed {' '.join(units)}; rm -f /run/checkpoint")
    configure("")
    for name, trap in units.items():
        script = f"{trap} (trap '' TERM; {holding(100)}) & wait" if trap else holding(100)
        properties = [f"-pSlice={LOW}", "-pKillMode=mixed", "-pTimeoutStopSec=120"]
        sh(shlex.join(["systemd-run", f"--unit={name}", *properties, "sh", "-c", script]))
    eventually(lambda: (status()["memory"]["low_bytes"] or 0) > 200 * MIB, PATIENCE_S)
    configure(watermarks_below_use(190 * MIB))
    eventually(lambda: {show("ActiveState", name) for name in units} == {"failed"}, PATIENCE_S)
    assert Path("/run/checkpoint").exists()


def test_the_unit_paces_and_writes_behind_for_another_users_job(service, later):
    later("rm -f /var/tmp/wal /var/tmp/backup")
    configure("")
    service(
        "database",
        ["sh", "-c", "while :; do dd if=/dev/zero of=/var/tmp/wal bs=4k count=20 oflag=dsync; sleep 1; done"],
        "StandardError=null",
    )
    eventually(lambda: status()["disks"], PATIENCE_S)
    writing = "while :; do dd if=/dev/zero bs=1M count=2; sleep 0.5; done >/var/tmp/backup"
    service("job", ["sh", "-c", writing], f"Slice={LOW}", "User=nobody", "StandardError=null")
    eventually(lambda: "rbps=" in (read(f"{LOW}/job.service/io.max") or ""), PATIENCE_S)
    # This guest's kernel never flushes by the clock.
    eventually(lambda: re.search(r"wbytes=\d{7}", read(f"{LOW}/job.service/io.stat")), 5)
    assert "write_behind" in sh("systemd-cgls --full --no-pager --unit slackwater.service")
    assert [warning for warning in status()["warnings"] if "written behind" in warning] == []


def test_the_yarn_recipe_on_yarns_layout(later):
    top = CGROUPS / "hadoop-yarn"
    container = top / "container_1700000000000_0001_01_000002"
    later(f"echo 1 >{top}/cgroup.kill; sleep 1; rmdir {container} {top}")
    sh(f"mkdir {top}; echo +cpu +memory >{top}/cgroup.subtree_control; mkdir {container}")
    sh(f"chown -R nobody {top}")
    job = shlex.join(["choom", "-n", "200", "--", *AS_NOBODY, *SLEEP])
    with subprocess.Popen(["sh", "-c", f"echo $$ >{container}/cgroup.procs; exec {job}"]) as process:
        try:
            configure(ONE_CORE + manual("YARN", "toml")[0])
            eventually(lambda: is_bound(top.name))
            assert tiers()[f"{top.name}/{container.name}"] == "low"
            eventually(lambda: files.read(f"/proc/{process.pid}/oom_score_adj") == "1000")
            configure("")
            eventually(lambda: files.read(f"/proc/{process.pid}/oom_score_adj") == "200")
            assert (quota_cores(top.name), read(f"{top.name}/cpu.idle")) == (math.inf, "0")
        finally:
            process.kill()


@thorough
def test_the_slurm_recipe_on_a_real_slurm(later):
    later("ip address del 127.0.0.2/8 dev lo")
    later("systemctl stop slurmd slurmctld munge '*slurmstepd.scope'")
    later("scancel --user=root; sleep 3")
    sh("ip address add 127.0.0.2/8 dev lo")  # with 127.0.0.1 alone, AI_ADDRCONFIG resolves nothing
    configure(ONE_CORE + manual("Slurm", "toml")[0])
    Path("/etc/slurm/slurm.conf").write_text(Path(__file__).with_name("slurm.conf").read_text())
    Path("/etc/slurm/cgroup.conf").write_text("ConstrainRAMSpace=no\n")
    sh("systemctl start munge; systemctl start slurmctld; systemctl start slurmd")
    job = sh(f"sbatch --parsable --output=/dev/null --wrap '{holding(200)} & {SPIN[-1]}'")
    name = eventually(lambda: [name for name in tiers() if name.endswith(f"/job_{job}")], 3 * PATIENCE_S)[0]
    assert (tiers()[name], tiers()["system.slice/slurmd.service"]) == ("low", "high")
    eventually(lambda: is_bound(name.rpartition("/")[0]))
    eventually(lambda: (status()["memory"]["low_bytes"] or 0) > 200 * MIB, 2 * PATIENCE_S)
    configure(watermarks_below_use(100 * MIB) + manual("Slurm", "toml")[0])
    eventually(lambda: "Restarts=1" in sh(f"scontrol show job {job}"), PATIENCE_S)
    eventually(lambda: name not in tiers(), PATIENCE_S)
    assert logged("evict")[-1]["workload"] == name


@thorough
def test_with_keep_limits_on_exit_an_upgrade_lifts_nothing(service):
    configure(f"[agent]\nkeep_limits_on_exit = true\n{ONE_CORE}")
    service("job", SLEEP, f"Slice={LOW}")
    eventually(lambda: is_bound(LOW))

    def restored():
        """The hard limit comes and goes with the services' memory, and the installer is one of them."""
        return [entry for entry in logged("restore") if not entry["file"].endswith("/memory.max")]

    pid, restores = show("MainPID"), restored()
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(sh, "systemd/install; sleep 1")
        lifted = 0
        while not restart.done():
            lifted += not is_bound(LOW)
            time.sleep(0.05)
    assert "restarted" in restart.result()
    assert show("MainPID") != pid
    assert (lifted, restored()) == (0, restores)
    configure(ONE_CORE)
    sh("systemctl stop slackwater")
    assert (quota_cores(LOW), read(f"{LOW}/cpu.idle"), read(f"{LOW}/cpu.weight")) == (math.inf, "0", "1")


@thorough
def test_a_pause_ends_when_the_whole_unit_is_killed(service, drop_in, later):
    later("systemctl stop mixed.slice; systemctl revert mixed.slice")
    drop_in("[Service]\nRestart=no\n")
    service("web", SPIN, "CPUAffinity=1")
    service("other", SLEEP, "Slice=mixed.slice")
    service("job", SPIN, "CPUAffinity=1", "Slice=mixed.slice")
    sh("systemctl set-property --runtime mixed.slice CPUWeight=1000")  # so that priority does not help
    configure(
        '[degraded]\nrunqueue_p99 = "1ms"\n[response]\npause_limit = "5m"\n'
        '[[workloads]]\ncgroup = "mixed.slice/job.service"\ntier = "low"\n'
    )
    eventually(lambda: read("mixed.slice/job.service/cgroup.freeze") == "1", PATIENCE_S)
    SETTINGS.write_text("broken")
    files.write(f"{CGROUPS}/slackwater.service/cgroup.kill", "1")
    eventually(lambda: read("mixed.slice/job.service/cgroup.freeze") == "0", PATIENCE_S)
    assert quota_cores("mixed.slice/job.service") < 0.2


@thorough
def test_the_watchdog_replaces_an_agent_that_hangs(drop_in):
    sh("systemctl stop slackwater")
    drop_in("[Service]\nWatchdogSec=4\n")
    configure("")
    pid = show("MainPID")
    time.sleep(5)
    assert show("MainPID") == pid
    os.kill(int(pid), signal.SIGSTOP)
    eventually(lambda: show("MainPID") not in (pid, "0") and show("ActiveState") == "active", PATIENCE_S)


@thorough
@pytest.mark.parametrize("capability", ["CAP_BPF", "CAP_PERFMON", "CAP_KILL", "CAP_DAC_OVERRIDE"])
def test_each_capability_is_needed(service, drop_in, capability):
    sh("systemctl stop slackwater")
    drop_in(f"[Service]\nCapabilityBoundingSet=~{capability}\n")
    failure = {"CAP_KILL": "eviction_error", "CAP_DAC_OVERRIDE": "write_failed"}.get(capability)
    before = logged(failure)
    if not failure:
        configure("")
        assert status()["probes"]["runqueue"] is None
        return
    # Before the agent, which would otherwise mark the job while it is still root's.
    service("job", ["sh", "-c", holding(200)], f"Slice={LOW}", "User=nobody", "Type=exec")
    configure("")
    if capability == "CAP_KILL":
        eventually(lambda: (status()["memory"]["low_bytes"] or 0) > 200 * MIB, PATIENCE_S)
        configure(watermarks_below_use(100 * MIB))
    eventually(lambda: logged(failure) != before)


@thorough
def test_the_drop_in_for_egress_shaping(service, drop_in):
    def is_shaped():
        return "htb" in sh("tc qdisc show dev lo")

    sh("systemctl stop slackwater")
    drop_in(Path("/opt/slackwater/drop-ins/network.conf").read_text())
    service("job", SLEEP, f"Slice={LOW}")
    configure('[network]\ninterface = "lo"\nlink_bits_per_second = "1G"\n')
    eventually(is_shaped)
    sh("systemctl stop slackwater")
    assert not is_shaped()


@thorough
def test_the_drop_in_for_bcc(drop_in):
    sh("systemctl stop slackwater")
    sh('ln -s "$KERNEL_HEADERS" "/lib/modules/$(uname -r)/build"')
    drop_in(Path("/opt/slackwater/drop-ins/bcc.conf").read_text() + PATIENT_WITH_BCC)
    configure('[agent]\nprobes = "bcc"\n')
    probes = status()["probes"]
    assert (probes["runqueue"], probes["memory_stall"]) == ("bcc", "bcc")
    assert files.counter(read("slackwater.service/memory.events"), "max") == 0


def test_uninstall_leaves_the_machine_as_it_was(service, before_install):
    service("backup", SLEEP)
    configure(f"[agent]\nkeep_limits_on_exit = true\n{ONE_CORE}{manual('Give a service a tier', 'toml')[0]}")
    eventually(lambda: is_bound("system.slice/backup.service"))
    sh(manual("Stop and uninstall")[1])
    assert show("ActiveState", "backup") == "active"
    assert read("system.slice/backup.service/memory.high") == "max"
    assert machine() == before_install
