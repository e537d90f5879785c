"""What the agent has overwritten, recorded before each write so that it can always be put back.

Two files hold the same. Each starts with a full copy of the entries and goes on with one line a change;
when they are full, they get a fresh copy with the next generation number, one after the other. So:

- a kill or a torn write costs only the last line, whose cgroup write had not yet happened;
- the files are allocated up front and overwritten in place, so a full disk changes nothing;
- either file may be lost or damaged;
- the size stays flat.

Nothing is synced: the page cache outlives a process, and a reboot voids every entry anyway.

Format version 1 is lines of `CRC32 JSON`, with the checksum in eight hexadecimal digits. The first line is
`{"version", "generation", "boot_id", "mirrored", "entries": [ROW]}`, and its checksum starts from 0. Each
later line is a ROW, and its checksum starts from the generation.

A ROW is `[kind, place, key, identity, original, [ours]]`, or only the first three to forget an entry. `ours`
lists each value that the last write may have left. `identity` is a cgroup's inode number or a process's start
time, so a namesake voids its entry, and another `boot_id` voids all.

Of the files with a good first line, the one with the higher generation and then the more good lines counts. A
line with a bad checksum is skipped. Without `mirrored`, the files took turns, each generation beginning as
the one before ended; the lines of a file whose first line is bad then apply to the other. On a copy-on-write
file system, a full disk can still refuse an overwrite.
"""

import contextlib
import io
import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from slackwater_core.errors import InputError
from slackwater_core.whole_files import write_whole

VERSION = 1
FILE_BYTES = 1 << 20
MAX_FILE_BYTES = 64 << 20
NAMES = ("journal.a", "journal.b")


class Knob(NamedTuple):
    """One thing that can be set: `kind` says how, `place` is a directory, `key` a line within a file."""

    kind: str
    place: str
    key: str = ""


@dataclass(frozen=True)
class Entry:
    identity: int  # tells a cgroup or process from a later one of the same name
    original: str
    ours: tuple[str, ...]  # every value that the last write may have left, the intended one last


class _Copy(NamedTuple):
    generation: int
    boot_id: str
    entries: dict[Knob, Entry]
    has_gap: bool = False  # lines are lost in a way that no kill can explain
    is_mirrored: bool = True  # otherwise the two files took turns, and only the newer is complete
    lines: int = 0
    path: Path | None = None


class DamagedJournalError(InputError):
    """Neither file can be read."""


def current_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Journal:
    def __init__(self, state_dir: Path, boot_id: str | None = None, starts_afresh: bool = False) -> None:
        """Only reads. The caller holds the state directory's lock."""
        self.state_dir = state_dir
        self._paths = [state_dir / name for name in NAMES]
        self._boot_id = boot_id or current_boot_id()
        self._fds: list[int] = []
        self._offset = self._size_bytes = 0
        self._failure: str | None = None  # why the files are behind `entries`
        self.errors = 0
        newest = (None if starts_afresh else _read_newest(self._paths)) or _Copy(0, self._boot_id, {})
        self._paths.sort(key=lambda path: path == newest.path)  # the better file is overwritten last
        self._generation = newest.generation
        self._head = b""
        self._is_to_wipe = starts_afresh
        self.entries = newest.entries if newest.boot_id == self._boot_id else {}
        self.has_gap = newest.has_gap and newest.boot_id == self._boot_id

    @property
    def is_behind(self) -> bool:
        return self._failure is not None

    @property
    def warnings(self) -> list[str]:
        state_dir = self.state_dir
        found = []
        if self._failure:
            found.append(f"cannot write the journal in {state_dir}: {self._failure}")
        if self.has_gap:
            found.append(
                f"part of the journal in {state_dir} was damaged, so some settings may not be restored"
            )
        return found

    def open(self) -> None:
        """Reserves the space, and starts afresh in both files, behind any torn line and in this boot."""
        self._close_files()
        try:
            for path in self._paths:
                if self._is_to_wipe or not path.exists():
                    # So a file with no good header can only mean damage.
                    write_whole(path, self._header(0), survives_power_cut=True)
                self._fds.append(os.open(path, os.O_RDWR))
                os.posix_fallocate(self._fds[-1], 0, FILE_BYTES)
            self._start_generation()
            self._is_to_wipe = False
        except OSError:
            self._close_files()
            raise

    def close(self) -> None:
        self.catch_up()
        self._close_files()

    def _close_files(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def record(self, knob: Knob, entry: Entry | None) -> None:
        """None forgets the knob. If the disk fails, memory has to do: the services still need protecting."""
        if not self._failure:
            try:
                self._append(_row(knob, entry))
            except OSError as error:
                self._failure, self.errors = error.strerror or str(error), self.errors + 1
        _apply(self.entries, knob, entry)

    def catch_up(self) -> None:
        """After a failure, tries the disk again. Files that were removed or emptied are written anew."""
        if self._failure or not all(map(self._is_intact, self._paths, self._fds)):
            self.rewrite()

    def rewrite(self) -> None:
        try:
            self.open()
            self._failure = None
        except OSError as error:
            self._failure, self.errors = error.strerror or str(error), self.errors + 1

    def _is_intact(self, path: Path, fd: int) -> bool:
        try:
            status, is_headed = os.fstat(fd), os.pread(fd, len(self._head), 0) == self._head
            return is_headed and status.st_size >= FILE_BYTES and os.path.samestat(status, path.stat())
        except OSError:
            return False

    def _append(self, row: list[object]) -> None:
        if not self._fds:
            self.open()
        line = _line(row, self._generation)
        if self._offset + len(line) > self._size_bytes:
            self._start_generation()
            line = _line(row, self._generation)
        for fd in self._fds:
            _write_all(fd, line, self._offset)
        self._offset += len(line)

    def _start_generation(self) -> None:
        generation = self._generation + 1
        header = self._header(generation)
        for fd in self._fds:
            with contextlib.suppress(OSError):  # on a full disk, the room that there is will do
                os.posix_fallocate(fd, 0, max(FILE_BYTES, 2 * len(header)))
            _write_all(fd, header, 0)
        self._generation = generation
        self._offset = len(header)
        self._head = header[:8]
        self._size_bytes = min(os.fstat(fd).st_size for fd in self._fds)

    def _header(self, generation: int) -> bytes:
        rows = [_row(knob, entry) for knob, entry in self.entries.items()]
        facts = {"version": VERSION, "generation": generation, "boot_id": self._boot_id, "mirrored": True}
        return _line({**facts, "entries": rows}, 0)


def _write_all(fd: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, data[written:], offset + written)


def _apply(entries: dict[Knob, Entry], knob: Knob, entry: Entry | None) -> None:
    if entry is None:
        entries.pop(knob, None)
    else:
        entries[knob] = entry


def _row(knob: Knob, entry: Entry | None) -> list[object]:
    return [*knob, entry.identity, entry.original, entry.ours] if entry else [*knob]


def _line(content: object, generation: int) -> bytes:
    """The checksum starts from the generation, so lines left over from an earlier one do not pass."""
    text = json.dumps(content, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text, generation), text)


def _content(line: bytes, generation: int) -> Any:
    checksum, _, text = line.removesuffix(b"\n").partition(b" ")
    try:
        return json.loads(text) if text and checksum == b"%08x" % zlib.crc32(text, generation) else None
    except (ValueError, RecursionError):
        return None


def _read_newest(paths: list[Path]) -> _Copy | None:
    contents = {path: _read(path) for path in paths if path.exists()}
    copies = {path: copy for path, content in contents.items() if (copy := _copy_in(path, content))}
    if contents and not copies:
        raise DamagedJournalError(
            f"{next(iter(contents))} is damaged; run `slackwater restore`, which also starts a new one"
        )
    if not copies:
        return None
    newest = max(copies.values(), key=lambda copy: (copy.generation, copy.lines))
    is_cut = {path: path not in contents or path.stat().st_size < FILE_BYTES for path in paths}
    if newest.is_mirrored:
        # A file that has only just been made is short too, and has generation 0.
        is_short = newest.generation > 0 and all(is_cut[path] for path in copies)
        return newest._replace(has_gap=newest.has_gap or is_short)
    for path in contents.keys() - copies.keys():  # if it was the newer, it began as the other ends
        _, *rest = contents[path].split(b"\n", 1)
        _, has_gap = _replay(newest.entries, b"".join(rest), newest.generation + 1)
        is_lost = has_gap or not rest
        newest = newest._replace(generation=newest.generation + 1, has_gap=newest.has_gap or is_lost)
    return newest._replace(has_gap=newest.has_gap or (newest.generation > 0 and any(is_cut.values())))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if (size_bytes := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, and so is no journal")
            return file.read(size_bytes).rstrip(b"\0")
    except OSError as error:
        raise InputError(f"{path}: cannot read the journal: {error.strerror}") from None


def _copy_in(path: Path, content: bytes) -> _Copy | None:
    first, _, rest = content.partition(b"\n")
    entries: dict[Knob, Entry] = {}
    match _content(first, 0):
        case {"version": int(version)} if version != VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads version {VERSION}; "
                "run `slackwater restore` with the release that wrote it, then remove the file"
            )
        case {"generation": int(generation), "boot_id": str(boot_id), "entries": list(rows), **more}:
            if all(_take(entries, row) for row in rows):
                lines, has_gap = _replay(entries, rest, generation)
                return _Copy(
                    generation=generation,
                    boot_id=boot_id,
                    entries=entries,
                    has_gap=has_gap,
                    is_mirrored=bool(more.get("mirrored")),
                    lines=lines,
                    path=path,
                )
    return None


def _replay(entries: dict[Knob, Entry], lines: bytes, generation: int) -> tuple[int, bool]:
    """The count of good lines, and whether a bad one came before any."""
    count = 0
    has_bad = False
    has_gap = False
    for line in io.BytesIO(lines):
        is_good = _take(entries, _content(line, generation))
        has_gap = has_gap or (has_bad and is_good)
        has_bad = has_bad or not is_good
        count += is_good
    return count, has_gap


def _take(entries: dict[Knob, Entry], row: object) -> bool:
    match row:
        case [str(kind), str(place), str(key)]:
            _apply(entries, Knob(kind, place, key), None)
        case [str(kind), str(place), str(key), int(identity), str(original), list(ours)] if ours:
            _apply(entries, Knob(kind, place, key), Entry(identity, original, tuple(map(str, ours))))
        case _:
            return False
    return True
