"""What a pod's owner is told about its disks, as Events."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from slackwater_agent.model.lifecycle import Sandbox
from slackwater_core.kube import names


class Report(NamedTuple):
    reason: str
    message: str
    is_warning: bool = True
    is_standing: bool = False  # about the pod rather than one restart, so it is told once


def unavailable(cause: str, container: str | None = None) -> Report:
    whose = f"container {container}" if container else "a container"
    message = f"a restart of {whose} will lose its files: {cause}. {names.KEEP_PATHS} works on any node"
    return Report("DiskReuseUnavailable", message, is_standing=True)


def image_volumes(container: str, paths: Sequence[str]) -> Report:
    message = (
        f"a restart of container {container} will lose what is in its image's VOLUME "
        f"{', '.join(sorted(paths)):.300}; give that a volume, or list it in {names.KEEP_PATHS}"
    )
    return Report("ImageVolumeNotKept", message, is_standing=True)


def ignored(problem: str) -> Report:
    return Report("RestartAnnotationIgnored", problem, is_standing=True)


def reused(container: str) -> Report:
    return Report("DiskReused", f"container {container} has the files of the one before it", is_warning=False)


def rebuilt(container: str) -> Report:
    message = f"container {container} starts from its image, as {names.REBUILD} asks"
    return Report("DiskRebuilt", message, is_warning=False)


def not_reused(container: str, cause: str) -> Report:
    return Report("DiskNotReused", f"container {container} starts from its image: {cause}")


def maybe_lost(container: str, cause: str) -> Report:
    message = f"the kubelet removed a dead container {container}, whose files could not be set aside: {cause}"
    return Report("DiskNotReused", message)


def lost(container: str) -> Report:
    message = (
        f"container {container} restarted from its image while the agent was not keeping its disk. "
        "Its earlier files are lost: the kubelet has removed the container that had them"
    )
    return Report("DiskNotReused", message)


def rescued(container: str, where: Path) -> Report:
    message = (
        f"container {container} once restarted without its files. "
        f"Until the pod is deleted, they are on the node in {where}"
    )
    return Report("DiskRescued", message)


def looping(sandbox: Sandbox, container: str) -> Report:
    message = (
        f"container {container} keeps ending on the same disk. To start it once from its image, and lose its "
        f"files: kubectl -n {sandbox.namespace} annotate --overwrite pod {sandbox.name} "
        f"{names.REBUILD}={container}@$(date -u +%FT%TZ)"
    )
    return Report("CrashLoopOnReusedDisk", message)
