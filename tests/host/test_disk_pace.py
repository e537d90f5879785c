"""The disk signal, its culprit and the pacing, on the real disk that holds the sandbox."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

import psutil
import pytest

from harness.loads import python
from harness.support import (
    MIB,
    REPOSITORY,
    SLEEP,
    SLOWNESS,
    SPIN,
    children_running,
    eventually,
    is_alive,
    metric,
    need,
    settings_of_tree,
    wait_for_ticks,
    workload,
)
from slackwater_agent.cgroups import disks, files
from slackwater_agent.discovery.workloads import discover
from slackwater_agent.journal.log import current_boot_id
from slackwater_agent.model.disk import NO_USE
from slackwater_agent.probes import libbpf
from slackwater_agent.probes.disk import DiskProbe
from slackwater_agent.restore import restore
from slackwater_agent.sensors.optional_sensors import Instruments
from slackwater_agent.settings_file import SettingsFile
from slackwater_core.settings import build
from slackwater_demo.agent_process import RULES, AgentProcess

guest = pytest.mark.guest

DATABASE, JOB = "services/database", "batch/job"
PACE = 2 * MIB
# As a database does: it overwrites a log that is already there.
COMMITS = python(
    "import os, time\nfd = os.open('wal', os.O_RDWR | os.O_CREAT)\n"
    "while True: os.pwrite(fd, b'x' * 4096, 0); os.fdatasync(fd); time.sleep(0.01)"
)
DIRECT = """
import mmap, os, sys, threading
fd = os.open('large', os.O_RDWR | os.O_CREAT | os.O_DIRECT)
def work(block):
    while True: getattr(os, sys.argv[1])(fd, [block], 0)
for _ in range(int(sys.argv[3])):
    threading.Thread(target=work, args=[mmap.mmap(-1, int(sys.argv[2]))]).start()
"""


@pytest.fixture
def disk(sandbox):
    number = disks.whole_disk(str(sandbox.directory))
    need(number and "io" in sandbox.layout, "the io controller, and /var/tmp on a block device")
    for cgroup in (DATABASE, JOB):
        sandbox.make(cgroup)
    return disks.disk_of(number)


def run(sandbox, cgroup, script):
    assert sandbox.spawn(cgroup, ["sh", "-ec", script], stderr=subprocess.DEVNULL).wait() == 0


def enable_io(sandbox):
    io = sandbox.layout["io"]
    for cgroup in ("", "batch", "services") if io.version == 2 else ():
        files.write(io.path(cgroup, "cgroup.subtree_control"), "+io")
    return io


def remember_a_slow_pace(agent, disk):
    """As an earlier agent leaves it. No emulator is too slow to outrun it."""
    pace = {"bytes_per_s": PACE, "harmful": PACE, "patience": 16}
    agent.state_dir.mkdir(exist_ok=True)
    saved = {"version": 1, "boot_id": current_boot_id(), "squeezes": {}, "paces": {disk: pace}}
    (agent.state_dir / "culprits.json").write_text(json.dumps(saved))
    return agent


def with_the_units_capabilities(agent, without=""):
    unit = (REPOSITORY / "systemd/slackwater.service").read_text()
    names = set(re.search(r"(?m)^CapabilityBoundingSet=(.*)", unit)[1].split()) - {without}
    kept = ",".join(f"+{name.removeprefix('CAP_').lower()}" for name in names)
    agent.command = ["setpriv", f"--bounding-set=-all,{kept}", *agent.command]
    return agent


def dirty_bytes(sandbox):
    memory = sandbox.layout["memory"]
    stat = files.read(memory.path(JOB, "memory.stat"))
    return files.counter(stat, "file_dirty" if memory.version == 2 else "total_dirty")


def helpers(agent):
    return children_running(agent.process.pid, "write_behind")


@contextlib.contextmanager
def probing(sandbox, disk):
    """Yields a function that gives the use of the disk since its last call, by workload."""
    with contextlib.closing(DiskProbe(libbpf.load("disk"), sandbox.layout["cpu"].version)) as probe:
        settings = build(SettingsFile, {"workloads": list(RULES)})
        topology = discover(sandbox.layout["cpu"], settings, None, lambda _: None)
        Instruments(disk=probe).watch(sandbox.layout, topology)
        yield lambda: {**probe.take_services().get(disk, {}), **probe.take_low().get(disk, {})}


@guest
def test_the_probe_counts_waits_transfers_dirty_pages_and_metadata(sandbox, disk):
    with probing(sandbox, disk) as take:
        run(sandbox, JOB, "dd if=/dev/zero of=large bs=1M count=8")
        use = take()[JOB]
        assert (use.dirtied_bytes, use.written_bytes, use.metadata_operations) == (8 * MIB, 0, 1)
        run(sandbox, JOB, "sync large")
        take()
        run(sandbox, JOB, "dd if=/dev/zero of=large oflag=direct conv=notrunc bs=1M count=8")
        assert 8 * MIB <= take()[JOB].written_bytes < 9 * MIB
        run(sandbox, DATABASE, "dd if=large of=/dev/null iflag=direct bs=64k count=50")
        use = take()[DATABASE]
        assert use.read_bytes >= 50 * 65536
        assert 49 <= use.waits.count < 100
        run(sandbox, DATABASE, "dd if=/dev/zero of=wal oflag=dsync bs=4k count=30")
        assert 30 <= take()[DATABASE].waits.count < 45, "one for each fsync, however many its requests"
        run(sandbox, JOB, "touch $(seq 40); rm $(seq 40)")
        uses = take()
        assert (uses[JOB].metadata_operations, DATABASE in uses) == (80, False)


@guest
def test_a_request_is_its_bios_cgroups_whoever_submits_it(sandbox, disk):
    io = enable_io(sandbox)
    # v2 remembers whose pages they are. On v1 a task can be in the job's blkio cgroup alone.
    join = f"echo $$ >{io.path(JOB, 'cgroup.procs')}; " * (io.version == 1)
    with probing(sandbox, disk) as take:

        def the_sync_is_the_jobs():
            """The flusher may get there first, and nobody waits for that."""
            run(sandbox, JOB, "dd if=/dev/zero of=large conv=notrunc bs=1M count=4")
            run(sandbox, DATABASE, f"{join}sync large")
            uses = take()
            assert uses.get(DATABASE, NO_USE).written_bytes < MIB
            return uses[JOB].written_bytes >= MIB

        eventually(the_sync_is_the_jobs)


@pytest.mark.parametrize(
    ("call", "probes"),
    [
        pytest.param("pwritev", "auto", marks=guest),
        ("preadv", "auto"),
        pytest.param("pwritev", "off", marks=guest),
    ],
)
def test_a_job_that_floods_the_disk_is_named(sandbox, disk, call, probes):
    if probes == "off":
        need("unified" in sandbox.layout and os.path.exists("/proc/pressure/io"), "PSI and a cgroup v2 tree")
        enable_io(sandbox)
    run(sandbox, JOB, "dd if=/dev/zero of=large bs=4M count=8 oflag=direct")
    sandbox.spawn(DATABASE, COMMITS)
    sandbox.spawn("batch/innocent", SLEEP)
    # Nothing but the disk may answer for the culprit, also where CPUs are emulated.
    degraded = {"runqueue_p99": "10s", "batch_delay": "100%", "stalled_share": "100%"}
    agent = AgentProcess(
        sandbox, {"agent": {"mode": "observe", "probes": probes}, "degraded": degraded}
    ).start()
    eventually(lambda: metric(agent, "slackwater_workload_degraded", workload=DATABASE, signal="disk") == 0)
    wait_for_ticks(agent, 20)
    sandbox.spawn(JOB, [*python(DIRECT), call, str(32 * MIB), "8"])
    found = eventually(lambda: (entry := workload(agent, DATABASE))["culprit"] and entry, 30)
    assert (found["culprit"], found["degraded"]) == (JOB, ["disk"])
    assert f"loads disk {disk}" in found["evidence"]
    waits = metric(agent, "slackwater_disk_wait_seconds_count", workload=DATABASE, tier="high")
    assert waits > 10 if probes == "auto" else waits is None
    sandbox.kill(JOB)
    eventually(lambda: workload(agent, DATABASE)["degraded"] == [])


@guest
def test_a_job_starts_paced_only_while_a_service_is_at_work(sandbox, disk):
    io = sandbox.layout["io"]

    def read_limit():
        text = files.read(io.path(JOB, "io.max" if io.version == 2 else "blkio.throttle.read_bps_device"))
        found = re.search(rf"{disk} (?:rbps=)?(\d+)", text or "")
        return found and int(found[1])

    before, agent = settings_of_tree(sandbox), AgentProcess(sandbox).start()
    sandbox.spawn(DATABASE, COMMITS)
    assert eventually(read_limit) == 64 * MIB
    sandbox.kill(DATABASE)
    eventually(lambda: read_limit() is None)
    sandbox.spawn(
        JOB,
        ["sh", "-c", "while :; do dd if=/dev/zero of=large bs=1M count=8 conv=fsync; done"],
        stderr=subprocess.DEVNULL,
    )
    eventually(lambda: workload(agent, JOB)["disk_load_bytes_per_second"] > 4 * MIB)
    assert (read_limit(), agent.status()["disks"], helpers(agent)) == (None, {}, [])
    sandbox.kill(JOB)
    assert agent.stop() == 0
    assert settings_of_tree(sandbox) == before


@guest
def test_writers_and_readers_are_held_to_the_pace_and_restore_frees_them(sandbox, disk):
    run(sandbox, JOB, "dd if=/dev/zero of=large bs=1M count=1 oflag=direct")
    spinner, reader = "batch/spinner", "batch/reader/inner"
    sandbox.spawn(spinner, ["nice", *SPIN])
    sandbox.make(reader)
    before = settings_of_tree(sandbox)
    agent = with_the_units_capabilities(remember_a_slow_pace(AgentProcess(sandbox), disk)).start()
    reading = sandbox.spawn(reader, [*python(DIRECT), "preadv", str(MIB // 8), "1"])
    # Small writes, so that even the least CPU quota is slower than a disk.
    writing = sandbox.spawn(JOB, ["dd", "if=/dev/zero", "of=backup", "bs=512", "count=1000000"])
    eventually(lambda: workload(agent, JOB)["response"] == "paced" and helpers(agent))

    def moved():
        read_bytes = psutil.Process(reading.pid).io_counters().read_bytes
        return time.monotonic(), read_bytes, psutil.Process(writing.pid).io_counters().write_chars

    first = moved()
    time.sleep(4)
    elapsed_s, read_bytes, written_bytes = (new - old for old, new in zip(first, moved(), strict=True))
    assert 0 < read_bytes / elapsed_s < 2 * PACE
    assert 0 < written_bytes / elapsed_s < 6 * PACE
    limits = agent.status()["cpu"]["limits_cores"]
    assert (limits[JOB] < 0.5, spinner in limits) == (True, False)
    assert (agent.logged("pace") != [], agent.status()["warnings"]) == (True, [])
    (helper,) = helpers(agent)
    agent.process.kill()
    agent.process.wait()
    eventually(lambda: not is_alive(helper))
    assert not any(write.error for write in restore(agent.state_dir, sandbox.layout).writes)
    assert settings_of_tree(sandbox) == before


# Closed files of another user's, and one that is open but has no name.
DIRTIES = """
import os, time
os.mkdir('private', 0o700); os.chown('private', 65534, 65534)
nameless = os.open('.', os.O_TMPFILE | os.O_WRONLY)
for number in range(12):
    with open(f'private/{number}', 'wb') as file: file.write(bytes([number]) * 262144)
    os.write(nameless, bytes(262144)); time.sleep(0.1)
os.mkfifo('pipe'); pipe = os.open('pipe', os.O_RDWR); os.write(pipe, b'x')
print(flush=True); time.sleep(600)
"""


def start_the_helper(sandbox, agent):
    """Emulated, its start can take so long that what was dirtied meanwhile is left to the kernel."""
    loop = "while :; do head -c 262144 /dev/zero >>early; sleep 1; done"
    early = sandbox.spawn("batch/early", ["sh", "-c", loop])

    def is_at_work(helper):  # the first thing that it does
        ignored = re.search(r"SigIgn:\s+(\w+)", files.read(f"/proc/{helper.pid}/status"))[1]
        return int(ignored, 16) & 1 << signal.SIGTERM - 1

    eventually(lambda: any(map(is_at_work, helpers(agent))))
    early.kill()


@pytest.mark.parametrize("how", [pytest.param("enforce", marks=guest), "observe", "without the capability"])
def test_dirty_pages_are_written_behind_and_the_files_stay_as_they_are(sandbox, disk, how):
    agent = AgentProcess(sandbox, {"agent": {"mode": "observe" if how == "observe" else "enforce"}})
    sandbox.spawn(DATABASE, COMMITS)
    with_the_units_capabilities(agent, "CAP_DAC_READ_SEARCH" * (how == "without the capability")).start()
    eventually(lambda: disk in agent.status()["disks"])
    if SLOWNESS > 1:
        start_the_helper(sandbox, agent)
    sandbox.spawn(JOB, python(DIRTIES), stdout=subprocess.PIPE).stdout.readline()
    paths = sorted((sandbox.directory / "private").iterdir())
    stamps = [(path.stat().st_atime_ns, path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths]
    if how == "enforce":
        time.sleep(2)  # memory.stat may lag
        eventually(lambda: dirty_bytes(sandbox) < 2.5 * MIB, 5)
        assert [
            one for helper in helpers(agent) for one in helper.open_files() if "private" in one.path
        ] == []
        assert agent.status()["warnings"] == []
    else:
        if how != "observe":
            eventually(lambda: "CAP_DAC_READ_SEARCH" in "".join(agent.status()["warnings"]))
        if sandbox.layout["memory"].version == 1:  # on v2 the kernel soon flushes a new cgroup by itself
            eventually(lambda: dirty_bytes(sandbox) >= 5.5 * MIB, 3)
        assert bool(helpers(agent)) == (how != "observe")
    assert [(one.st_atime_ns, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, paths)] == stamps
    assert all(path.read_bytes() == bytes([int(path.name)]) * 262144 for path in paths)
