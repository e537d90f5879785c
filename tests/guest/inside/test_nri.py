"""The NRI plugin and restarts with the same disk, beside a real kubelet and containerd. One story."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
import pytest

from harness.container_runtime import packed
from harness.pods import admitted
from harness.support import MIB, eventually
from slackwater_agent.restarts.disks import SNAPSHOTTER
from slackwater_core.kube import names
from slackwater_core.kube.restarts import keep_paths
from slackwater_core.timestamps import stamp_of
from slackwater_demo.agent_process import AgentProcess
from tests.guest.inside.machine import CGROUPS, sh
from tests.guest.inside.test_kubelet import (
    IDLE,
    PODS,
    api,
    cgroup,
    container_of,
    is_running,
    kubeconfig,
    manifest,
    read,
)

SEEN = Path("/run/seen")  # where each container writes what it finds
STORE = Path("/var/lib/containerd", SNAPSHOTTER)
REUSE = {names.RESTART: "reuse"}
PATIENCE_S = 90
# Each minute the kubelet collects containers, and counts one that is created but not yet started as dead. It
# would then remove the one before, at a moment that no test chose.
SPARES_THE_LAST_DEAD = "--maximum-dead-containers-per-container=2"
PORTS = itertools.count(8001)
# Builtins alone, so this is the first process and its first work.
READS_LIMITS = (
    "read memory </sys/fs/cgroup/memory.max; read cpu </sys/fs/cgroup/cpu.max;"
    "read score </proc/self/oom_score_adj;"
    f"echo $memory $cpu $score >>/seen/$POD; {IDLE}"
)
COUNTS_LIVES = """
rm -f /seen/$POD.greedy; touch /seen/$POD.well; httpd -p 127.0.0.1:PORT -h /seen; mkdir -p /data
[ -e /lives ] || { rm /bin/vi; touch /owned; chown 7:8 /owned; }
printf x >>/lives; printf y >>/data/lives; [ ! -e /damaged ] || exit 1
echo $(cat /lives /data/lives) $(stat -c %u:%g /owned) $(ls /bin/vi 2>/dev/null) >>/seen/$POD
trap exit TERM; until [ -e /seen/$POD.greedy ]; do sleep 2; done; exec dd if=/dev/zero of=/dev/null bs=200M
"""


def create(name, script, annotations=None, containers=({"name": "main"},)):
    pod = manifest(name, script, annotations=annotations, containers=containers)
    pod["spec"]["volumes"] = [{"name": "seen", "hostPath": {"path": str(SEEN)}}]
    pod["spec"]["terminationGracePeriodSeconds"] = 1
    pod["spec"]["containers"][0] |= {
        "volumeMounts": [{"name": "seen", "mountPath": "/seen"}],
        "env": [{"name": "POD", "value": name}],
    }
    keep_paths(pod)  # as the webhook does
    api("POST", PODS, pod)


def create_counter(name, annotations=None):
    port = next(PORTS)
    probe = {"httpGet": {"host": "127.0.0.1", "port": port, "path": f"/{name}.well"}, "failureThreshold": 1}
    main = {"name": "main", "resources": {"limits": {"memory": "48Mi"}}}
    main["livenessProbe"] = probe | {"timeoutSeconds": 60, "initialDelaySeconds": 30, "periodSeconds": 5}
    create(name, COUNTS_LIVES.replace("PORT", str(port)), annotations, [main])


def create_job(name):
    create(name, READS_LIMITS, **admitted("low", limits={"cpu": "300m", "memory": "96Mi"}))


def seen(name, count):
    """What the pod's containers found, once so many have started."""
    path = SEEN / name
    eventually(lambda: path.exists() and len(path.read_text().splitlines()) >= count, PATIENCE_S)
    return path.read_text().splitlines()


def first_process(name):
    def find():
        for path in CGROUPS.glob("kubepods*/**/cgroup.procs"):
            with contextlib.suppress(OSError, psutil.Error):
                for process in map(psutil.Process, map(int, path.read_text().split())):
                    is_first = process.name() == "sh" and process.parent().name().startswith("containerd")
                    if is_first and process.environ().get("POD") == name:
                        return process
        return None

    return eventually(find)


def kill(name):
    first_process(name).kill()


def events(name, reason):
    found = api("GET", f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}")
    return [one["message"] for one in found["items"] if one["reason"] == reason]


def delete(*pods):
    for name in pods:
        api("DELETE", f"{PODS}/{name}")
    eventually(lambda: not any(api("GET", f"{PODS}/{name}") for name in pods), PATIENCE_S)


def connect(agent, count):
    eventually(lambda: len(agent.logged("nri_connected")) >= count, PATIENCE_S)
    eventually(lambda: agent.get("/healthz")[0] == 200, PATIENCE_S)


@pytest.fixture(scope="module")
def agent():
    sh("echo 10.0.2.100 kubernetes >>/etc/hosts")
    SEEN.mkdir()
    Path("/run/agent").mkdir()
    machine = SimpleNamespace(
        directory=Path("/run/agent"),
        root=CGROUPS,
        spawn=lambda _, command, **options: subprocess.Popen(command, **options),
    )
    kubernetes = {"enabled": True, "kubeconfig": str(kubeconfig("agent"))}
    sections = {
        "agent": {"node_name": "guest", "probes": "off", "keep_limits_on_exit": True},
        "response": {"last_step": "report"},  # emulation makes every service look degraded
        "kubernetes": kubernetes | {"nri_socket": "/var/run/nri/nri.sock", "reuse_disks": True},
    }
    agent = AgentProcess(machine, sections, rules=()).start(wait=False)
    sh(f"KUBELET_FLAGS={SPARES_THE_LAST_DEAD} tests/guest/kubelet.sh up {kubeconfig('admin')}")
    connect(agent, 1)
    yield agent
    agent.process.kill()


@pytest.fixture(autouse=True)
def show_the_log(agent):
    yield
    Path(os.environ["OUT"], "agent.log").write_text(agent.log.read_text())
    assert agent.logged("nri_failed") + agent.logged("restarts_failed") + agent.logged("write_failed") == []


def test_a_low_containers_first_process_reads_its_limits(agent):
    create_job("job")
    memory, quota, period, score = seen("job", 1)[0].split()
    assert (int(memory), period, score) == (96 * MIB, "100000", "1000")
    assert quota == "30000"
    assert read(cgroup(agent, "job"), "cpu.idle") == "1"
    kill("job")
    assert len(set(seen("job", 2))) == 1
    assert agent.logged("nri_late") == []


def test_a_file_outlives_a_kill_an_oom_kill_and_a_failed_probe_with_reuse_and_none_without(agent):
    pods = {"pet": REUSE, "cattle": {}, "portable": {names.KEEP_PATHS: "/data"}}
    for name, annotations in pods.items():
        create_counter(name, annotations)
    deaths = (
        kill,
        lambda name: (SEEN / f"{name}.greedy").touch(),
        lambda name: (SEEN / f"{name}.well").unlink(),
    )
    for lives, die in enumerate(deaths, 1):
        for name in pods:
            seen(name, lives)
            die(name)
    assert seen("pet", 4) == ["xy 7:8", "xxyy 7:8", "xxxyyy 7:8", "xxxxyyyy 7:8"]
    assert seen("cattle", 4) == ["xy 7:8"] * 4
    assert seen("portable", 4) == ["xy 7:8", "xyy 7:8", "xyyy 7:8", "xyyyy 7:8"]
    assert "oom-kill" in sh("/guest/busybox dmesg")
    assert events("pet", "Unhealthy")
    assert events("pet", "DiskReused")
    assert events("pet", "DiskNotReused") + events("pet", "DiskReuseUnavailable") == []
    delete("cattle", "portable")


def container_id_of(process):
    return re.search("[0-9a-f]{64}", Path(f"/proc/{process.pid}/cgroup").read_text())[0]


def collect(container):
    """Makes the call of the kubelet's garbage collector."""
    with grpc.insecure_channel("unix:/run/containerd/containerd.sock") as channel:
        for method in ("StopContainer", "RemoveContainer"):
            channel.unary_unary(f"/runtime.v1.RuntimeService/{method}")(packed({1: container}))


def collect_while_dead(name):
    """Before the kubelet can start the next container."""
    eventually(lambda: is_running(name), PATIENCE_S)
    process = first_process(name)
    container = container_id_of(process)
    (kubelet,) = (one for one in psutil.process_iter(["name"]) if one.info["name"] == "kubelet")
    kubelet.suspend()
    process.kill()
    collect(container)
    assert len(list(STORE.glob("slackwater/*"))) == 1
    return kubelet


def test_the_disk_outlives_the_collection_of_its_container_and_a_new_agent(agent):
    kubelet = collect_while_dead("pet")
    agent.process.kill()
    agent.process.wait()
    agent.start(wait=False)
    connect(agent, 2)
    kubelet.resume()
    assert seen("pet", 5)[4] == "xxxxxyyyyy 7:8"
    assert list(STORE.glob("slackwater/*")) == []


def test_a_damaged_disk_crashes_until_the_owner_asks_for_one_rebuild(agent):
    process = first_process("pet")
    Path(f"/proc/{process.pid}/root/damaged").touch()
    before = container_of("pet")["restartCount"]
    process.kill()
    eventually(lambda: container_of("pet")["restartCount"] >= before + 3, PATIENCE_S)
    assert len(seen("pet", 5)) == 5
    assert names.REBUILD in eventually(lambda: events("pet", "CrashLoopOnReusedDisk"))[0]
    request = {names.REBUILD: f"main@{stamp_of(time.time() + 20)}"}
    api("PATCH", f"{PODS}/pet", {"metadata": {"annotations": request}})
    assert seen("pet", 6)[5] == "xy 7:8"
    kill("pet")
    assert seen("pet", 7)[6] == "xxyy 7:8"
    assert len(events("pet", "DiskRebuilt")) == 1


def test_a_new_pod_of_the_same_name_starts_clean_and_nothing_is_left_of_the_old(agent):
    kubelet = collect_while_dead("pet")
    api("DELETE", f"{PODS}/pet")
    eventually(lambda: not list(STORE.glob("slackwater/*")))
    kubelet.resume()
    delete("pet")
    eventually(lambda: not list(STORE.glob("snapshots/discarded-*")), PATIENCE_S)
    (SEEN / "pet").unlink()
    create_counter("pet", REUSE)
    assert seen("pet", 1) == ["xy 7:8"]


def test_a_frozen_agent_fails_no_start_and_says_what_it_missed(agent):
    agent.process.send_signal(signal.SIGSTOP)
    kill("pet")
    create_job("unaided")
    assert seen("pet", 2)[1] == "xy 7:8"
    assert seen("unaided", 1)[0].startswith("max max")
    agent.process.send_signal(signal.SIGCONT)
    connect(agent, 3)
    eventually(lambda: read(cgroup(agent, "unaided"), "memory.max") == str(96 * MIB))
    (told,) = eventually(lambda: events("pet", "DiskRescued"), PATIENCE_S)
    assert Path(told.rpartition(" ")[2], "lives").read_text() == "x"
    assert events("pet", "Failed") + events("unaided", "Failed") == []
    kill("pet")
    assert seen("pet", 3)[2] == "xxyy 7:8"


def test_files_that_were_collected_while_the_agent_was_down_are_reported_lost(agent):
    assert ("files are lost" in str(agent.logged("restart")), agent.stop()) == (False, 0)
    container = container_id_of(first_process("pet"))
    kill("pet")
    assert seen("pet", 4)[3] == "xy 7:8"
    collect(container)
    agent.start(wait=False)
    connect(agent, 4)
    eventually(lambda: any("files are lost" in told for told in events("pet", "DiskNotReused")), PATIENCE_S)


def test_a_pod_that_requires_the_plugin_waits_for_the_agent_and_keeps_its_disk(agent):
    if tuple(map(int, re.findall(r"\d+", agent.logged("nri_connected")[0]["version"])[:2])) < (2, 2):
        pytest.skip("needs containerd 2.2: set GUEST_RUNTIME")
    create_counter("patient", REUSE | {"required-plugins.noderesource.dev": '["slackwater"]'})
    seen("patient", 1)
    assert agent.stop() == 0
    kill("patient")
    eventually(lambda: events("patient", "Failed"), PATIENCE_S)
    agent.start(wait=False)
    assert seen("patient", 2)[1] == "xxyy 7:8"
    delete("patient")


def test_observing_lifts_the_limits_sets_none_and_warns_at_the_first_start(agent):
    connect(agent, 1)
    job = cgroup(agent, "job")
    policy = {"apiVersion": names.API_VERSION, "kind": "NodePolicy", "metadata": {"name": "watch"}}
    api("POST", names.NODE_POLICIES, policy | {"spec": {"observeOnly": True}})
    eventually(lambda: agent.status()["mode"] == "observe")
    eventually(lambda: {path.read_text() for path in (CGROUPS / job).rglob("memory.max")} == {"max\n"})
    create_job("observed")
    create_counter("warned", REUSE)
    assert seen("observed", 1) == ["max max 100000 1000"]
    assert "only observes" in eventually(lambda: events("warned", "DiskReuseUnavailable"))[0]
