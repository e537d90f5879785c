"""Moves whole upper directories within containerd's overlayfs snapshotter.

Each move is one rename, which copies nothing and happens wholly or not at all. Nothing within a disk is ever
opened, followed or removed here, so no name or link in one can lead anywhere.
"""

import contextlib
import errno
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from slackwater_agent.restarts.policy import Disk, Owner
from slackwater_agent.syscalls import syscall

SNAPSHOTTER = "io.containerd.snapshotter.v1.overlayfs"
MAX_RESCUED = 2  # for each container
_PARKED = re.compile(r"v1_([0-9A-Za-z-]{1,64})_([0-9a-z-]{1,63})_([0-9]{1,20})_([0-9a-f]{64})")
_RESCUED = ".rescued"
_TOLD = "slackwater-v1-told"  # an empty file beside a disk, which goes with its snapshot
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


class TooLateError(Exception):
    """The runtime has gone on, and the container has an empty disk."""


class Disks:
    def __init__(self, containerd_root: Path) -> None:
        self._snapshots = containerd_root / SNAPSHOTTER / "snapshots"
        self._parking = containerd_root / SNAPSHOTTER / "slackwater"

    def obstacle(self, upper: Path) -> str | None:
        """Why this is no upper directory that we can move."""
        if not re.fullmatch(rf"{re.escape(str(self._snapshots))}/[0-9]+/fs", str(upper)):
            return f"its disk is not in {self._snapshots}; the agent's kubernetes.containerd_root is wrong"
        if not os.access(upper.parent, os.W_OK | os.X_OK):
            return f"the agent cannot write to {self._snapshots}"
        return None

    def prepare(self) -> None:
        """Ahead of need, since the kubelet removes containers when the disk is full."""
        with contextlib.suppress(OSError):
            self._parking.mkdir(0o700)

    def parked(self) -> list[Disk]:
        return self._listed("")

    def rescued(self) -> list[Disk]:
        return self._listed(_RESCUED)

    def _listed(self, suffix: str) -> list[Disk]:
        try:
            names = os.listdir(self._parking)
        except FileNotFoundError:
            return []
        return [
            Disk(Owner(match[1], match[2]), int(match[3]), match[4], self._parking / name)
            for name in names
            if name.endswith(suffix) and (match := _PARKED.fullmatch(name.removesuffix(suffix)))
        ]

    def hand_on(self, old: Disk, new: Disk, is_awaited: Callable[[], bool]) -> None:
        """Raises OSError or TooLateError, and then the files are where they were.

        A mount holds on to the directory that it found. If the runtime mounted the new one while we stood
        still between the question and the exchange, the running container's files would be in the dead
        one's snapshot, and be deleted with it. Each mount renews the work directory, which gives that away.
        """
        work = new.path.with_name("work")
        before = _stamp(work)
        if not is_awaited():
            raise TooLateError
        _exchange(old.path, new.path)
        if (after := _stamp(work)) != before and after[0] <= _stamp(new.path.parent)[0]:
            _exchange(old.path, new.path)
            raise TooLateError
        if old.container_id is None:
            with contextlib.suppress(OSError):
                old.path.rmdir()

    def park(self, disk: Disk) -> None:
        """Out of its snapshot, which is about to be deleted. Raises OSError."""
        self._move_to_parking(disk, "")

    def rescue(self, disk: Disk) -> Path:
        """For an administrator: no container gets it again. Raises OSError."""
        where = self._move_to_parking(disk, _RESCUED)
        others = (one for one in self.rescued() if one.owner == disk.owner and one.path != where)
        for oldest in sorted(others, key=lambda one: -one.created_ns)[MAX_RESCUED - 1 :]:
            self.discard(oldest)
        return where

    def _move_to_parking(self, disk: Disk, suffix: str) -> Path:
        name = f"v1_{disk.owner.pod_uid}_{disk.owner.container}_{disk.created_ns}_{disk.image}"
        if not _PARKED.fullmatch(name):
            raise OSError(errno.EINVAL, "its pod's UID or its name is not one that Kubernetes gives")
        self.prepare()
        _move_out(disk, where := self._parking / f"{name}{suffix}")
        return where

    def discard(self, disk: Disk) -> None:
        """When containerd next removes a snapshot, it deletes what it does not know there. Raises OSError."""
        _move_out(disk, self._snapshots / f"discarded-{secrets.token_hex(8)}")


def is_filled(disk: Disk) -> bool:
    try:
        fd = os.open(disk.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return False
        raise
    try:
        with os.scandir(fd) as entries:
            return next(entries, None) is not None
    finally:
        os.close(fd)


def mark_told(disk: Disk) -> None:
    """Its container's start needs no further Event. Without the mark, it may be taken for a loss."""
    if disk.container_id:
        with contextlib.suppress(OSError):
            disk.path.with_name(_TOLD).touch(0o600)


def is_told(disk: Disk) -> bool:
    return os.path.lexists(disk.path.with_name(_TOLD))


def _move_out(disk: Disk, to: Path) -> None:
    disk.path.rename(to)
    if disk.container_id:  # containerd measures it for as long as the container is listed
        with contextlib.suppress(OSError):
            disk.path.mkdir(0o755)


def _exchange(one: Path, other: Path) -> None:
    syscall("renameat2", _AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE)


def _stamp(directory: Path) -> tuple[int, int]:
    status = directory.lstat()
    return status.st_ctime_ns, status.st_nlink
