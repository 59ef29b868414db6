"""Replaces generated files, such as a Dockerfile or a lock, without losing a user's edits to them.

An existing file can be replaced without loss if wheelyard last wrote exactly this content to this path, or if
git has this content in HEAD. Any other file is first copied to `NAME.orig`. The digests of what wheelyard
wrote are kept in the cache directory, so losing them can only cause a copy that was not needed.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.files import (
    link_or_copy,
    remove_tree,
    replacing,
    sha256_file,
    sha256_json,
    short_path,
    write_atomically,
)
from wheelyard.base.git import ask_git, find_top
from wheelyard.base.places import cache_folder

Notify = Callable[[str], object]


def _record_path(path: Path) -> Path:
    return cache_folder() / "written" / sha256_json(str(path))[:40]


def _digest(path: Path) -> str:
    if path.is_symlink():
        return sha256_json(os.readlink(path))
    if path.is_dir():
        return sha256_json({child.name: _digest(child) for child in path.iterdir()})
    return sha256_file(path) if path.is_file() else ""


def _is_as_written(path: Path) -> bool:
    try:
        return _record_path(path).read_bytes() == _digest(path).encode()
    except OSError:
        return False


def _is_committed(path: Path) -> bool:
    if not path.is_file() or find_top(path.parent) is None or not shutil.which("git"):
        return False
    committed = ask_git(path.parent, "rev-parse", "--verify", "--quiet", f"HEAD:./{path.name}")
    return bool(committed) and committed == ask_git(path.parent, "hash-object", "--", path.name)


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.stat().st_size == 0


def may_hold_edits(path: Path) -> bool:
    """Return whether replacing this file or directory could destroy the only copy of a user's work."""
    path = path.resolve()
    return path.exists() and not (_is_empty(path) or _is_as_written(path) or _is_committed(path))


def _back_up(path: Path) -> Path:
    backup = path.with_name(f"{path.name}.orig")
    number = 1
    while os.path.lexists(backup):
        number += 1
        backup = path.with_name(f"{path.name}.{number}.orig")
    # Hard links cost no space, and they keep an edit that is saved in place while the command runs.
    if path.is_dir():
        shutil.copytree(path, backup, symlinks=True, copy_function=link_or_copy)
    else:
        link_or_copy(str(path), str(backup))
    return backup


def _inode(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None


@contextlib.contextmanager
def keeping_edits(path: Path, notify: Notify) -> Iterator[None]:
    """Guard a block that removes a file or directory, or replaces it by renaming a new one over it.

    The block must not write to `path` in place. If it leaves `path` alone, no backup remains.
    """
    path = path.resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise UsageError(f"{path} is not a regular file", "Name a regular file.")
    backup = _back_up(path) if may_hold_edits(path) else None
    inode = _inode(path)
    try:
        yield
    finally:
        was_replaced = _inode(path) != inode
        digest = _digest(path) if was_replaced else ""
        if backup and (not was_replaced or digest == _digest(backup)):
            remove_tree(backup)
        elif backup:
            notify(f"{short_path(path)} may have had your edits, so the old one is kept as {backup.name}.")
        if digest:
            with contextlib.suppress(OSError):  # an unwritable cache only causes a backup next time
                write_atomically(_record_path(path), digest)


@contextlib.contextmanager
def replacing_generated(path: Path, notify: Notify) -> Iterator[Path]:
    """Yield a temporary file that then replaces `path`. A symbolic link and the file's mode are kept."""
    path = path.resolve()
    if path.is_dir():
        raise UsageError(f"{path} is a directory", "Name a file.")
    with keeping_edits(path, notify), replacing(path) as partial:
        yield partial
        if path.exists():
            shutil.copymode(path, partial)


def write_generated(path: Path, text: str, notify: Notify) -> None:
    with replacing_generated(path, notify) as partial:
        partial.write_bytes(text.encode())
