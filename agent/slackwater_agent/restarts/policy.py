"""Which disk a new container gets.

No record decides it, so no crash can leave one wrong. A disk that is handed on leaves an empty directory
behind, and so a container's files are always in the newest of its disks that is not empty.
"""

from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from slackwater_core.kube.restarts import Restart

LOOP_RESTARTS = 3
LOOP_S = 360.0  # the kubelet waits 5 minutes at most


class Owner(NamedTuple):
    """Files pass only between containers with the same owner."""

    pod_uid: str
    container: str


class Disk(NamedTuple):
    owner: Owner
    created_ns: int  # its container
    image: str  # the digest
    path: Path
    container_id: str | None = None  # None: its container is removed, and the disk is parked


class Verdict(Enum):
    NOTHING = auto()
    REUSE = auto()
    REBUILD = auto()
    OTHER_IMAGE = auto()


def newest(owner: Owner, filled: Iterable[Disk]) -> Disk | None:
    return max((one for one in filled if one.owner == owner), key=lambda one: one.created_ns, default=None)


def oldest(disks: Iterable[Disk]) -> Disk | None:
    return min(disks, key=lambda one: one.created_ns, default=None)


def verdict(new: Disk, old: Disk | None, restart: Restart) -> Verdict:
    """A moment lies between only one container and the next, so a request for a rebuild counts once."""
    if old is None or old.owner != new.owner:
        return Verdict.NOTHING
    is_named = restart.rebuild_container == new.owner.container
    if is_named and old.created_ns < restart.rebuild_at_s * 1e9 <= new.created_ns:
        return Verdict.REBUILD
    return Verdict.REUSE if old.image == new.image else Verdict.OTHER_IMAGE


def is_looping(new: Disk, old: Disk, restarts: int) -> bool:
    return restarts >= LOOP_RESTARTS and new.created_ns - old.created_ns < LOOP_S * 1e9
