"""The node's pods and policy on disk, for an agent that starts while the API server is away."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from slackwater_agent.model.pods import NodePolicy, Pod
from slackwater_core.whole_files import write_whole

VERSION = 1
NAME = "pods.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    version: int = VERSION
    pods: dict[str, Pod] = field(default_factory=dict)
    policy: NodePolicy | None = None


def load(state_dir: Path) -> Checkpoint:
    """It is only a cache, so one that cannot be used is as good as none."""
    try:
        saved = msgspec.json.decode((state_dir / NAME).read_bytes(), type=Checkpoint)
        if saved.version == VERSION:
            return saved
        problem = f"it has format version {saved.version}, and this release reads version {VERSION}"
    except FileNotFoundError:
        return Checkpoint()
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        problem = str(error)
    log.warning("warning", extra={"fields": {"reason": f"{state_dir / NAME} is ignored: {problem}"}})
    return Checkpoint()


def save(state_dir: Path, saved: Checkpoint) -> None:
    write_whole(state_dir / NAME, msgspec.json.encode(saved), survives_power_cut=False)
