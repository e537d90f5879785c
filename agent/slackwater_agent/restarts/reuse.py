"""The steps of a restart with the same disk. Each says what the pod's owner is to be told."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from slackwater_agent.model.lifecycle import LifecycleEvent, Sandbox
from slackwater_agent.restarts import policy, reports
from slackwater_agent.restarts.containerd import Container, Containerd, ContainerdError
from slackwater_agent.restarts.disks import Disks, TooLateError, is_filled, is_told, mark_told
from slackwater_agent.restarts.policy import Disk, Owner, Verdict
from slackwater_agent.restarts.reports import Report
from slackwater_core.kube.restarts import Restart

PATIENCE_SHARE = 0.75  # of the runtime's timeout: files matter more than a moment's wait
AUDIT_PATIENCE_S = 10.0

log = logging.getLogger(__name__)


class Reuse:
    def __init__(self, containerd_socket: Path, containerd_root: Path) -> None:
        self._socket = containerd_socket
        self._disks = Disks(containerd_root)
        self._moving = threading.Lock()  # audits run on another thread

    def on_created(self, event: LifecycleEvent, restart: Restart) -> list[Report]:
        name = event.container_name
        try:
            with self._moving, self._containerd(PATIENCE_SHARE * event.timeout_s) as containerd:
                return list(self._give_disk(event, restart, containerd))
        except (ContainerdError, OSError) as error:
            return [reports.not_reused(name, _cause(error))]
        except TooLateError:
            return [reports.not_reused(name, "the agent answered the runtime too late")]

    def _give_disk(self, event: LifecycleEvent, restart: Restart, containerd: Containerd) -> Iterator[Report]:
        name = event.container_name
        containers = containerd.containers(event.sandbox, name)
        new = next((one for one in containers if one.disk.container_id == event.container_id), None)
        if new is None:
            raise ContainerdError(f"the containerd at {self._socket} does not know the container")
        if obstacle := self._obstacle(new):
            yield reports.unavailable(obstacle, name)
            return
        if event.image_volumes:
            yield reports.image_volumes(name, event.image_volumes)
        self._disks.prepare()
        filled = self._filled(new.disk.owner, [one for one in containers if one is not new])
        _check_unused(filled, event, containerd)
        yield from _untold_loss(filled, containers)
        old = policy.newest(new.disk.owner, filled)
        verdict = policy.verdict(new.disk, old, restart)
        if old and verdict is Verdict.REUSE:
            self._disks.hand_on(old, new.disk, event.is_awaited)
            yield reports.reused(name)
            if policy.is_looping(new.disk, old, new.restarts):
                yield reports.looping(event.sandbox, name)
        elif old:
            is_asked = verdict is Verdict.REBUILD
            yield reports.rebuilt(name) if is_asked else reports.not_reused(name, "its image has changed")
            self._discard([old])
        elif new.restarts:
            yield reports.not_reused(name, "the runtime has no files of the container before it")
        mark_told(new.disk)
        yield from self._rescue([one for one in filled if one != old])

    def on_removing(self, event: LifecycleEvent) -> list[Report]:
        """The kubelet may collect a dead container before it starts the next."""
        owner = Owner(event.sandbox.uid, event.container_name)
        found: list[Report] = []
        try:
            with self._moving, self._containerd(PATIENCE_SHARE * event.timeout_s) as containerd:
                containers = containerd.containers(event.sandbox, owner.container)
                filled = self._filled(owner, containers)
                its = next((one for one in filled if one.container_id == event.container_id), None)
                if its is None or not event.is_awaited():  # the runtime may have deleted half of the files
                    return []
                found += _untold_loss(filled, containers)
                if following := policy.oldest(one for one in filled if one.created_ns > its.created_ns):
                    found.append(reports.rescued(owner.container, self._disks.rescue(its)))
                    mark_told(following)
                else:
                    self._disks.park(its)
        except (ContainerdError, OSError) as error:
            found.append(reports.maybe_lost(owner.container, _cause(error)))
        return found

    def audit(self, sandbox: Sandbox) -> list[Report]:
        """Of the containers that were created while the agent was not listening. Raises ContainerdError."""
        with self._containerd(AUDIT_PATIENCE_S) as containerd:
            containers = sorted(containerd.containers(sandbox), key=lambda one: one.disk.created_ns)
        found = []
        for owner, last in {one.disk.owner: one for one in containers}.items():
            earlier = [one for one in containers if one.disk.owner == owner and one is not last]
            if obstacle := self._obstacle(last):
                found.append(reports.unavailable(obstacle, owner.container))
                continue
            with self._moving:
                found += self._audit_start(last, earlier) if is_filled(last.disk) else []
        return found

    def _audit_start(self, last: Container, earlier: list[Container]) -> list[Report]:
        owner = last.disk.owner
        missed = [one for one in self._filled(owner, earlier) if one.created_ns < last.disk.created_ns]
        loss = _untold_loss([*missed, last.disk], [*earlier, last])
        rescued = self._rescue(missed)
        if len(rescued) == len(missed):
            mark_told(last.disk)
        return loss + rescued

    def sweep(self, may_return: Callable[[str], bool]) -> None:
        """Disks that were set aside go with their pods, which are named by UID."""
        aside = self._disks.parked() + self._disks.rescued()
        self._discard([one for one in aside if not may_return(one.owner.pod_uid)])

    def _containerd(self, patience_s: float) -> contextlib.closing[Containerd]:
        return contextlib.closing(Containerd(self._socket, patience_s))

    def _obstacle(self, container: Container) -> str | None:
        return container.obstacle or self._disks.obstacle(container.disk.path)

    def _filled(self, owner: Owner, containers: list[Container]) -> list[Disk]:
        disks = [one.disk for one in containers if not self._obstacle(one)] + self._disks.parked()
        return [one for one in disks if one.owner == owner and is_filled(one)]

    def _rescue(self, disks: list[Disk]) -> list[Report]:
        """Those that a restart has passed by. The kubelet would soon collect them."""
        found = []
        for disk in disks:
            with _or_warn(f"cannot rescue {disk.path}"):
                found.append(reports.rescued(disk.owner.container, self._disks.rescue(disk)))
        return found

    def _discard(self, disks: list[Disk]) -> None:
        for disk in disks:
            with _or_warn(f"cannot discard {disk.path}"):
                self._disks.discard(disk)


@contextlib.contextmanager
def _or_warn(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("warning", extra={"fields": {"reason": f"{problem}: {_cause(error)}"}})


def _untold_loss(filled: list[Disk], containers: list[Container]) -> list[Report]:
    """Files are lost if the oldest that are left began in a restart that nobody was told of."""
    oldest = policy.oldest(filled)
    for still_there, one in enumerate(sorted(containers, key=lambda one: one.disk.created_ns)):
        if one.disk == oldest and one.restarts > still_there and not is_told(one.disk):
            mark_told(one.disk)
            return [reports.lost(one.disk.owner.container)]
    return []


def _check_unused(filled: list[Disk], event: LifecycleEvent, containerd: Containerd) -> None:
    if filled and not event.is_awaited():  # then some of these may be later containers'
        raise TooLateError
    for container_id in filter(None, (one.container_id for one in filled)):
        if containerd.has_task(container_id):
            raise ContainerdError(f"the container before it, {container_id:.12}, has not ended")


def _cause(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error)
