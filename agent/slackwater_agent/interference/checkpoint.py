"""`culprits.json`: the squeezes and the disk paces, so that a restarted agent need not learn them by harm.

Cgroups and disks go by their numbers, so it holds for one boot only.

Format version 1 is one JSON object with `version`, `boot_id`, `squeezes` by workload and `paces` by disk.
"""

import json
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from slackwater_agent.controls.disk.pace import ACTIVE_FOR_S, FLOOR_BYTES_PER_S, HURT_FOR_S, Pace, Paces
from slackwater_agent.interference.response import Case, Responses
from slackwater_agent.journal.log import current_boot_id
from slackwater_agent.planner.state import State
from slackwater_agent.signals.registry import BY_NAME
from slackwater_core.whole_files import write_whole

VERSION = 1
NAME = "culprits.json"
SAVE_EVERY_S = 10.0  # while a limit only eases; a new harm is saved at once

log = logging.getLogger(__name__)


class CulpritCheckpoint:
    """Writes on a thread, since the disk may be the very thing that stalls."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / NAME
        self._boot_id = current_boot_id()
        self._thread = ThreadPoolExecutor(1, "culprits")
        self._saving: Future[None] | None = None
        self._saved: dict[str, Any] = _remembered(State())
        self._harms: object = None
        self._saved_at_s = 0.0

    def load(self, now_s: float) -> State:
        """It is only a memory, so one that cannot be used is as good as none."""
        try:
            saved = json.loads(self._path.read_bytes())
            if saved["version"] != VERSION:
                raise ValueError(
                    f"it has format version {saved['version']}, and this release reads {VERSION}"
                )
            state = _state(saved, now_s) if saved["boot_id"] == self._boot_id else State()
        except FileNotFoundError:
            return State()
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            log.warning("warning", extra={"fields": {"reason": f"{self._path} is ignored: {error}"}})
            return State()
        self._saved = _remembered(state)
        return state

    def save(self, state: State, now_s: float) -> None:
        remembered = _remembered(state)
        if remembered == self._saved or (self._saving and not self._saving.done()):
            return
        harms = [{name: one["harmful"] for name, one in part.items()} for part in remembered.values()]
        if harms != self._harms or now_s >= self._saved_at_s + SAVE_EVERY_S:
            self._saved = remembered
            self._harms = harms
            self._saved_at_s = now_s
            self._saving = self._thread.submit(self._write, remembered)

    def _write(self, remembered: dict[str, Any]) -> None:
        content = json.dumps({"version": VERSION, "boot_id": self._boot_id, **remembered}).encode()
        try:
            write_whole(self._path, content, survives_power_cut=False)
        except OSError as error:
            log.warning(
                "warning", extra={"fields": {"reason": f"cannot write {self._path}: {error.strerror}"}}
            )

    def close(self) -> None:
        self._thread.shutdown()


def _remembered(state: State) -> dict[str, Any]:
    return {
        "squeezes": {
            name: {
                "cgroup_id": case.cgroup_id,
                "victim": case.victim,
                "signal": case.signal,
                "reason": case.reason,
                "free_cores": case.free_cores,
                "share": case.share,
                "harmful": case.harmful_share,
                "patience": case.patience,
            }
            for name, case in state.responses.cases.items()
            if case.share
        },
        "paces": {
            disk: {
                "bytes_per_s": pace.bytes_per_s,
                "harmful": pace.harmful_bytes_per_s,
                "patience": pace.patience,
            }
            for disk, pace in state.paces.by_disk.items()
        },
    }


def _state(saved: Any, now_s: float) -> State:
    cases = {
        name: Case(
            cgroup_id=int(one["cgroup_id"]),
            victim=str(one["victim"]),
            signal=BY_NAME[one["signal"]].name,
            reason=str(one["reason"]),
            free_cores=float(one["free_cores"]),
            changed_s=now_s,
            blamed_s=now_s,
            share=float(one["share"]),
            harmful_share=float(one["harmful"]),
            patience=max(1, int(one["patience"])),
        )
        for name, one in saved["squeezes"].items()
    }
    paces = {
        disk: Pace(
            now_s + (HURT_FOR_S if one["harmful"] else ACTIVE_FOR_S),
            max(FLOOR_BYTES_PER_S, float(one["bytes_per_s"])),
            float(one["harmful"] or 0) or None,
            max(1, int(one["patience"])),
            is_proven=True,
        )
        for disk, one in saved["paces"].items()
    }
    return State(responses=Responses(cases), paces=Paces(paces))
