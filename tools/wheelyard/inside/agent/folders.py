"""The working directories of the agents on one machine."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path


def remove(*paths: Path) -> None:
    """Remove files and directories, even those that a step made read-only."""
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            continue
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True)
            shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _cleaned(parent: Path) -> Iterator[None]:
    """Remove the directories that nobody locks, and keep others from doing so during the block."""
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / ".lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for lock in parent.glob("*/lock"):
            with contextlib.suppress(OSError), lock.open("r+") as stream:  # if it fails, its owner lives
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(lock.parent)
        yield


def remove_abandoned(parent: Path) -> None:
    with _cleaned(parent):
        pass


def claim_folder(parent: Path) -> tuple[Path, int]:
    """Return a new directory, and a descriptor that locks it."""
    with _cleaned(parent):
        folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
        descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return folder, descriptor
