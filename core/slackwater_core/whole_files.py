"""Replacing a file so that a reader finds the old content or the new, never a part."""

import os
from pathlib import Path


def write_whole(path: Path, content: bytes, *, survives_power_cut: bool, mode: int = 0o600) -> None:
    """To survive a power cut it waits for the disk, which a cache need not."""
    draft = path.with_name(f"{path.name}.new")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
            if survives_power_cut:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
