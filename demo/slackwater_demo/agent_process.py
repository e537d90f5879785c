"""A real agent, as its own process, with a sandbox for its host."""

import http.client
import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slackwater_core.errors import InputError
from slackwater_demo.sandbox import Sandbox

RULES = ({"cgroup": "services/*", "tier": "high"}, {"cgroup": "batch/*", "tier": "low"})
Sections = Mapping[str, Mapping[str, object]]
Rules = Sequence[Mapping[str, object]]


def free_port() -> int:
    """It is left in TIME_WAIT, so for a minute the kernel gives it only to a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return int(listener.getsockname()[1])


def toml_text(sections: Mapping[str, Any]) -> str:
    """Each section is a table, or a list of tables."""

    def spelt(value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{json.dumps(key)} = {spelt(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    lines = []
    for name, content in sections.items():
        for table in [content] if isinstance(content, Mapping) else content:
            lines.append(f"[{name}]" if table is content else f"[[{name}]]")
            lines += (f"{key} = {spelt(value)}" for key, value in table.items())
    return "\n".join(lines) + "\n"


def json_lines(log: Path, event: str | None) -> list[dict[str, Any]]:
    whole = (line for line in log.read_text().splitlines() if line.startswith("{") and line.endswith("}"))
    return [line for line in map(json.loads, whole) if event in (None, line["event"])]


class AgentProcess:
    patience_s = 120.0  # to start, and to stop

    def __init__(self, sandbox: Sandbox, sections: Sections | None = None, rules: Rules = RULES) -> None:
        self._sandbox = sandbox
        self.port = free_port()
        self.config = sandbox.directory / f"agent-{self.port}.toml"
        self.log = self.config.with_suffix(".log")
        self.state_dir = sandbox.directory / "state"
        self.command = [sys.executable, "-m", "slackwater_cli", "agent", "--config", str(self.config)]
        self.process: subprocess.Popen[bytes]
        self.configure(sections, rules)

    def configure(self, sections: Sections | None = None, rules: Rules = RULES) -> None:
        sections = dict(sections or {})
        own = {
            "listen": f"127.0.0.1:{self.port}",
            "state_dir": str(self.state_dir),
            "cgroup_root": str(self._sandbox.root),
        }
        sections["agent"] = {**own, **sections.get("agent", {})}
        if "kubernetes" in sections:  # never the machine's own runtime, unless it is named
            nowhere = str(self._sandbox.directory / "nri.sock")
            sections["kubernetes"] = {"nri_socket": nowhere, **sections["kubernetes"]}
        self.config.write_text(toml_text({**sections, "workloads": rules}))

    def start(self, wait: bool = True) -> "AgentProcess":
        with self.log.open("ab") as log:
            self.process = self._sandbox.spawn(None, self.command, stderr=log)
        deadline_s = time.monotonic() + self.patience_s
        while wait and not self._is_healthy():
            if self.process.poll() is not None or time.monotonic() > deadline_s:
                raise InputError(f"the agent did not start: {self.log.read_text()[-2000:].strip()}")
            time.sleep(0.05)
        return self

    def _is_healthy(self) -> bool:
        try:
            return self.get("/healthz")[0] == http.client.OK
        except OSError:
            return False

    def stop(self) -> int:
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(self.patience_s)

    def get(self, route: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request("GET", route)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def status(self) -> Any:
        return json.loads(self.get("/status")[1])

    def logged(self, event: str | None = None) -> list[dict[str, Any]]:
        return json_lines(self.log, event)
