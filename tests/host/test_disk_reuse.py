"""Restarts with the same disk, on a real overlayfs in a mount namespace of the test's own."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest

from harness.container_runtime import Containerd
from slackwater_agent.model.lifecycle import LifecycleEvent, Phase, Sandbox
from slackwater_agent.restarts import disks
from slackwater_agent.restarts.reuse import Reuse
from slackwater_core.kube.restarts import Restart

pytestmark = pytest.mark.busy
POD = {"namespace": "shop", "name": "db-0", "uid": "u-1"}
LIVES = "printf x >>lives; cat lives"
REUSE = Restart(True)


class Node:
    """Each step meets a new `Reuse`, as after a restart of the agent."""

    def __init__(self, containerd):
        self.containerd = containerd
        self.reports = []

    @property
    def reuse(self):
        return Reuse(self.containerd.socket, self.containerd.root)

    def event(self, phase, container, **more):
        return LifecycleEvent(
            phase, Sandbox(**container.pod), container.id, container.name, timeout_s=60, **more
        )

    def created(self, container, restart=REUSE, **more):
        self.reports = self.reuse.on_created(self.event(Phase.CREATED, container, **more), restart)
        return container

    def live(self, script=LIVES, pod=POD, restart=REUSE, **how):
        self.last = self.created(self.containerd.create(pod, **how), restart)
        return self.containerd.run(self.last, script)

    def collect(self, container):
        self.reports = self.reuse.on_removing(self.event(Phase.REMOVING, container))
        self.containerd.remove(container)

    def audit(self):
        return self.reuse.audit(Sandbox(**POD))

    @property
    def reasons(self):
        return [report.reason for report in self.reports]

    @property
    def parked(self):
        return list(self.containerd.snapshots.parent.glob("slackwater/*"))


@pytest.fixture
def node(root, tmp_path_factory):
    with Containerd(tmp_path_factory.mktemp("disks")) as containerd:
        yield Node(containerd)


def test_files_whiteouts_owners_and_links_outlive_three_restarts(node):
    image = node.containerd.image
    for path in ("etc/gone", "etc/changed", "cache/stale", "untouched"):
        (image / path).parent.mkdir(exist_ok=True)
        (image / path).write_text("from the image\n")
    listing = "find . -printf '%p %y %m %U:%G %l\\n' | sort; stat -c '%h %Y' own; cat etc/changed untouched"
    written = node.live(
        "rm etc/gone; echo more >>etc/changed; rm -r cache; mkdir cache; touch cache/fresh; mkfifo pipe;"
        f"touch -d @86400 own; chown 70:80 own .; chmod 4751 own .; ln own twin; ln -s /etc link; {listing}"
    )
    assert node.reports == []
    assert "./own f 4751 70:80" in written
    assert "gone" not in written
    assert "stale" not in written
    for _ in range(3):
        assert node.live(listing) == written
        assert node.reasons[0] == "DiskReused"
    assert (image / "etc/changed").read_text() == "from the image\n"
    assert node.audit() == []


def test_files_pass_to_no_other_pod_container_or_image(node):
    others = [{"pod": POD | {key: "other"}} for key in POD] + [{"name": "logs"}]
    node.live()
    assert [node.live(**other) for other in others] == ["x"] * 4
    assert node.live() == "xx"
    node.collect(node.last)
    assert [node.live(pod=POD | {"uid": "u-2"}), node.live(name="main-2")] == ["x", "x"]
    assert node.live() == "xxx"
    assert node.live("ls", image="two") == ""
    assert "its image has changed" in node.reports[0].message
    assert node.live() == "x"  # and the old files do not come back with the old image


def test_nothing_in_a_disk_leads_anywhere(node, tmp_path):
    (tmp_path / "precious").write_text("the host's")
    other = POD | {"uid": "u-2"}
    node.live(pod=other)
    targets = {
        "fs": node.last.upper,
        "work": tmp_path,
        "slackwater": "/",
        "$(printf 'a\\n\\377')": "../../1/fs",
    }
    links = "".join(f'ln -s {target} "{name}"; ' for name, target in targets.items())
    node.live(f"{links} mkdir -p $(yes d/ | head -1200 | tr -d '\\n'); {LIVES}")
    assert node.live() == "xx"
    node.collect(node.last)
    assert node.live() == "xxx"
    node.collect(node.last)
    node.reuse.sweep(lambda uid: uid == "u-2")
    assert node.parked == []
    assert node.live(pod=other) == "xx"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the host's"]


def test_a_link_in_place_of_a_disk_and_a_path_outside_the_snapshotter_are_left_alone(node, tmp_path):
    (tmp_path / "fs").mkdir()
    (tmp_path / "fs/precious").touch()
    linked, outside = node.containerd.create(POD), node.containerd.create(POD)
    linked.upper.rmdir()
    linked.upper.symlink_to(tmp_path / "fs")
    outside.upper = node.containerd.snapshots / f"2/../../../../../../../../../..{tmp_path}/fs"
    assert node.live("ls") == ""
    assert (linked.upper.is_symlink(), os.listdir(tmp_path / "fs")) == (True, ["precious"])


def test_the_disk_outlives_garbage_collection_and_goes_with_its_pod(node):
    node.live()
    first = node.last
    node.live()
    node.collect(first)
    assert node.parked == []
    node.collect(node.last)
    node.reuse.sweep(lambda _: True)
    assert len(node.parked) == 1
    assert (node.live(), node.parked) == ("xxx", [])
    node.collect(node.last)
    node.reuse.sweep(lambda _: False)
    node.containerd.remove(node.containerd.create(POD | {"uid": "any"}))
    assert list(node.containerd.root.rglob("lives")) == []


@pytest.mark.parametrize("found_by", ["audit", "restart", "collection"])
def test_files_that_a_restart_missed_are_kept_for_an_administrator_and_never_come_back(node, found_by):
    for name in ("first", "second", "third"):
        node.live(f"touch {name}")
        missed = node.last
        node.containerd.run(unheard_of := node.containerd.create(POD), "touch fresh")
        if found_by == "audit":
            node.reports = node.audit()
        elif found_by == "restart":
            assert node.live("ls") == "fresh"
        else:
            node.collect(missed)
        assert node.reasons[-1] == "DiskRescued"
        assert Path(node.reports[-1].message.rpartition(" ")[2], name).exists()
    assert len(node.parked) == disks.MAX_RESCUED
    for container in {unheard_of.id, node.last.id} & node.containerd.containers.keys():
        node.containerd.remove(node.containerd.containers[container])
    assert node.live("ls") == ""
    node.reuse.sweep(lambda _: False)
    assert node.parked == []


def test_files_that_were_collected_while_the_agent_was_away_are_reported_lost_once(node):
    node.live()
    node.containerd.run(node.containerd.create(POD), "touch fresh")
    node.containerd.remove(node.last)
    (report,) = node.audit()
    assert (report.reason, report.is_warning) == ("DiskNotReused", True)
    assert "files are lost" in report.message
    assert (node.audit(), node.live("ls")) == ([], "fresh")


def test_a_loss_is_reported_even_if_a_later_containers_files_are_rescued(node):
    node.live()
    for name in ("second", "third"):
        node.containerd.run(node.containerd.create(POD), f"touch {name}")
    node.containerd.remove(node.last)
    assert [report.reason for report in node.audit()] == ["DiskNotReused", "DiskRescued"]
    assert node.audit() == []


@pytest.mark.parametrize("step", ["restart", "collection"])
def test_a_loss_is_reported_once_by_a_step_that_comes_before_the_audit(node, step):
    node.live()
    node.containerd.run(second := node.containerd.create(POD), "touch fresh")
    node.containerd.remove(node.last)
    node.live() if step == "restart" else node.collect(second)
    assert "files are lost" in node.reports[0].message
    node.live()
    assert ("DiskNotReused" in node.reasons, node.audit()) == (False, [])


def test_files_of_two_missed_restarts_are_rescued_one_by_one_with_no_word_of_a_loss(node):
    node.live()
    for name in ("second", "third"):
        node.containerd.run(node.containerd.create(POD), f"touch {name}")
    node.collect(node.last)
    assert node.reasons == [report.reason for report in node.audit()] == ["DiskRescued"]


def test_a_loss_is_reported_if_the_agent_died_just_before_it_would_have_handed_the_disk_on(node):
    node.live()
    new = node.containerd.create(POD)
    with crashing_after(1) as made:
        node.created(new)
    assert made == ["mkdir"]
    node.containerd.run(new, "touch fresh")
    node.containerd.remove(node.last)
    assert [report.reason for report in node.audit()] == ["DiskNotReused"]


def test_missed_files_that_cannot_be_set_aside_at_their_collection_are_reported(node):
    node.live()
    node.containerd.run(node.containerd.create(POD), "touch fresh")
    (parking := node.containerd.snapshots.with_name("slackwater")).rmdir()
    parking.touch()
    node.reports = node.reuse.on_removing(node.event(Phase.REMOVING, node.last))
    assert node.reasons == ["DiskNotReused"]


@pytest.mark.parametrize("start", ["first", "reused", "rebuilt", "rescued by audit", "rescued at collection"])
def test_no_loss_is_reported_of_a_start_that_had_none_or_has_had_its_event(node, start):
    node.containerd.run(old := node.containerd.create(POD), LIVES)
    if start == "reused":
        node.live()
    elif start == "rebuilt":
        node.live(restart=Restart(True, "main", old.created_s + 1))
        assert node.reasons == ["DiskRebuilt"]
    elif start != "first":
        node.containerd.run(node.containerd.create(POD), LIVES)
    if start == "rescued by audit":
        assert [report.reason for report in node.audit()] == ["DiskRescued"]
    if start != "first":
        node.collect(old)
    assert node.audit() == []


def test_a_container_that_never_started_passes_the_disk_on(node):
    node.live()
    node.created(node.containerd.create(POD))
    node.containerd.create(POD)  # and of this one the agent heard nothing
    assert (node.audit(), node.live()) == ([], "xx")


@pytest.mark.parametrize("is_heard_of_first", [True, False])
def test_the_kubelet_may_collect_a_container_while_the_next_waits_to_start(node, is_heard_of_first):
    node.live()
    waiting = node.containerd.create(POD)
    steps = [lambda: node.created(waiting), lambda: node.collect(node.last)]
    for step in steps if is_heard_of_first else reversed(steps):
        step()
    assert (node.containerd.run(waiting, LIVES), node.parked) == ("xx", [])


class Crash(BaseException):
    pass


@contextlib.contextmanager
def crashing_after(count):
    """Nothing in `Reuse` catches this, so it leaves what a kill would. Yields the calls that were made."""
    made = []

    def counted(call):
        def wrapper(*arguments):
            if len(made) == count:
                raise Crash
            made.append(call.__name__)
            return call(*arguments)

        return wrapper

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Crash):
        for owner, name in ((disks, "syscall"), (Path, "rename"), (Path, "mkdir"), (Path, "rmdir")):
            patch.setattr(owner, name, counted(getattr(owner, name)))
        yield made


@pytest.mark.parametrize("is_collected", [False, True])
def test_after_a_crash_at_any_step_the_files_are_whole_and_in_one_place(node, is_collected):
    outcomes = set()
    for count in itertools.count():
        pod = POD | {"uid": f"u-{count}"}
        node.live(f"mkdir dir; touch a-{count} dir/b-{count}", pod)
        if is_collected:
            node.collect(node.last)
        new = node.containerd.create(pod)
        with crashing_after(count) as made:
            node.created(new)
        found = node.containerd.run(new, "find . -type f | sort; touch ran").split()
        assert found in ([], [f"./a-{count}", f"./dir/b-{count}"])
        told = node.reuse.audit(Sandbox(**pod))
        (a,), (b,) = (list(node.containerd.root.rglob(f"{name}-{count}")) for name in "ab")
        assert a.parent == b.parent.parent
        assert [str(a.parent) in one.message for one in told] == [True] * (not found)
        assert node.live("find . -type f | sort", pod).split() == [*found, "./ran"]
        outcomes.add(bool(found))
        if len(made) < count:
            break
    assert outcomes == {False, True}


def test_a_crash_just_after_parking_loses_nothing(node):
    node.live()
    with crashing_after(2) as made:
        node.reuse.on_removing(node.event(Phase.REMOVING, node.last))
    assert made[-1] == "rename"
    assert (node.audit(), node.live()) == ([], "xx")


def test_a_full_disk_stops_neither_the_move_nor_parking(node):
    def fill():
        with contextlib.suppress(OSError):
            (node.containerd.root / "blocks").write_bytes(bytes(8 << 20))
        with pytest.raises(OSError, match="No space"):  # noqa: PT012
            for number in itertools.count():
                (node.containerd.root / f"inode-{number}").touch()

    def empty():
        for path in [*node.containerd.root.glob("inode-*"), node.containerd.root / "blocks"]:
            path.unlink()

    node.live("head -c 3M /dev/urandom >big; cksum big >sum")
    second = node.containerd.create(POD)
    fill()
    node.created(second)
    assert node.reasons == ["DiskReused"]
    node.collect(second)
    assert (node.reports, len(node.parked)) == ([], 1)
    empty()
    assert node.live("cksum big | cmp - sum && echo same") == "same"


def test_a_damaged_disk_stays_until_the_owner_asks_for_one_rebuild(node):
    starts = f"if [ -e damaged ]; then echo crashed; else {LIVES}; fi"
    node.live("touch damaged")
    assert [node.live(starts) for _ in range(3)] == ["crashed"] * 3
    assert node.reasons == ["DiskReused", "CrashLoopOnReusedDisk"]
    assert "-n shop annotate --overwrite pod db-0 slackwater.io/rebuild=main@" in node.reports[1].message
    asked = Restart(True, "main", node.last.created_s + 1)
    assert node.live("ls", restart=asked) == ""
    assert node.reasons == ["DiskRebuilt"]
    assert [node.live(starts, restart=asked) for _ in range(3)] == ["x", "xx", "xxx"]
    assert node.audit() == []


def test_an_answer_that_comes_too_late_moves_nothing_under_the_running_container(node):
    node.live()
    old = node.last
    node.created(node.containerd.create(POD), is_awaited=lambda: False)
    assert "too late" in node.reports[0].message
    new = node.containerd.create(POD)
    asked = itertools.count()  # it is mounted just after the last question, while the agent stands still
    node.created(new, is_awaited=lambda: not (next(asked) and node.containerd.run(new, "touch mounted")))
    assert "too late" in node.reports[0].message
    assert (os.listdir(old.upper), os.listdir(new.upper)) == (["lives"], ["mounted"])


def test_a_stale_request_discards_no_later_containers_disk(node):
    stale = node.containerd.create(POD)
    node.live(image="two")
    node.created(stale, is_awaited=lambda: False)
    assert node.live(image="two") == "xx"


def test_a_container_that_still_runs_keeps_its_disk(node):
    node.live()
    old = node.last
    node.containerd.with_task.add(old.id)
    assert node.live() == "x"
    assert (node.reasons, os.listdir(old.upper)) == (["DiskNotReused"], ["lives"])


@pytest.mark.parametrize(
    ("how", "cause"),
    [({"snapshotter": "native"}, "is native"), ({"runtime": "io.containerd.runsc.v1"}, "runsc")],
)
def test_a_runtime_that_cannot_do_it_is_reported_at_the_first_start(node, how, cause):
    node.live(**how)
    assert node.reasons == ["DiskReuseUnavailable"]
    assert cause in node.reports[0].message
    assert node.audit() == node.reports


def test_so_are_a_wrong_root_an_images_volume_and_a_silent_containerd(node, tmp_path):
    first = node.containerd.create(POD)
    (report,) = Reuse(node.containerd.socket, tmp_path).on_created(node.event(Phase.CREATED, first), REUSE)
    assert "containerd_root is wrong" in report.message
    node.created(first, image_volumes=("/var/lib/mysql",))
    assert node.reasons == ["ImageVolumeNotKept"]
    node.containerd.stop_answering()
    node.created(first)
    assert "containerd does not answer" in node.reports[0].message
