"""The image, run with no container engine. Its build is slow, so it needs THOROUGH=1."""

import json
import os
import tempfile
from pathlib import Path

import httpx2 as httpx
import pytest

from harness.image import NAME, build, output
from harness.support import SLEEP, eventually
from slackwater_demo.agent_process import free_port

pytestmark = [
    pytest.mark.skipif(os.environ.get("THOROUGH") != "1", reason="slow: set THOROUGH=1"),
    pytest.mark.timeout(1500),
]
CAPABILITIES = ("BPF", "PERFMON", "KILL", "DAC_OVERRIDE")  # the DaemonSet's
CALLS = ("bpf", "perf_event_open")


@pytest.fixture
def scratch(sandbox, monkeypatch):
    with tempfile.TemporaryDirectory(prefix="slackwater-image-", dir="/var/tmp") as made:
        monkeypatch.setenv("TMPDIR", made)  # for what a killed buildah leaves
        yield Path(made)
        sandbox.kill("agent")  # it writes here


def profile_like_containerds(directory):
    """buildah's own seccomp profile allows these two calls only with CAP_SYS_ADMIN."""
    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name not in CALLS]
    profile["syscalls"].append({"names": CALLS, "action": "SCMP_ACT_ALLOW"})
    (directory / "seccomp.json").write_text(json.dumps(profile))
    return directory / "seccomp.json"


def test_the_image_builds_and_its_agent_starts(scratch, sandbox):
    buildah = build(scratch)
    run = [*buildah, "run", "--isolation=chroot"]
    profile = profile_like_containerds(scratch)
    container = output(*buildah, "from", f"--security-opt=seccomp={profile}", NAME)
    assert output(*run, container, "id", "-u") == "65532"
    assert "--settle" in output(*run, container, "slackwater", "uninstall", "--help")
    output(*run, container, "python", "-c", "import pyroute2, slackwater_coordinator.daemon")

    port = free_port()
    sandbox.spawn("web", SLEEP)
    config = sandbox.directory / "agent.toml"
    config.write_text(
        f'[agent]\nmode = "observe"\nlisten = "127.0.0.1:{port}"\ncgroup_root = "{sandbox.root}"\n'
        '[[workloads]]\ncgroup = "web"\ntier = "high"\n'
    )
    mounts = [f"--volume={path}:{path}:ro,rbind" for path in (sandbox.directory, "/sys/fs/cgroup")]
    rights = ["--user=0", *(f"--cap-add=CAP_{name}" for name in CAPABILITIES)]
    # Started in the sandbox, which ends it.
    agent = sandbox.spawn(
        "agent", [*run, *mounts, *rights, container, "slackwater", "agent", "--config", str(config)]
    )

    def status():
        assert agent.poll() is None
        try:
            return json.loads(httpx.get(f"http://127.0.0.1:{port}/status", trust_env=False).text)
        except (httpx.TransportError, ValueError):
            return None

    found = eventually(status, 90)
    assert found["mode"] == "observe"
    assert [one["name"] for one in found["workloads"]] == ["web"]
    assert found["probes"]["runqueue"] == "libbpf"
