import os
import secrets
import signal

import pytest
from hypothesis import HealthCheck, settings

from harness.support import GIB, SLOWNESS, need
from slackwater_demo.agent_process import AgentProcess
from slackwater_demo.sandbox import Sandbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
AgentProcess.patience_s *= SLOWNESS


@pytest.fixture
def root():
    need(os.geteuid() == 0, "root: run `sudo make test`")


@pytest.fixture
def sandbox(root):
    """A host of its own for the agent, with a memory limit, beneath the cgroup that the tests run in."""
    with Sandbox(memory_limit_bytes=GIB) as made:
        yield made
        for log in made.directory.glob("agent-*.log"):  # pytest shows it if the test has failed
            print(log.read_text(errors="replace")[-3000:])


@pytest.fixture(scope="session")
def postgres():
    from harness.postgres import Postgres  # the guest imports this file too, at a twentieth of the speed

    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.create(f"test_{secrets.token_hex(6)}")


def pytest_configure():
    """After SIGTERM, fixtures must still remove their cgroups. And a run in a shell's background starts
    with the other two ignored, which the programs under test would inherit."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.default_int_handler)
