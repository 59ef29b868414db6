"""File digests that are read again only when the file may have changed."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from wheelyard.base.files import sha256_file, write_atomically

# A file written this recently could change again within the same tick of a coarse file system clock.
_SETTLED_NANOSECONDS = 2_000_000_000
_Known = dict[bytes, tuple[int, int, int, int, str]]
_Saved = tuple[_Known, set[str]]


class Digests:
    """Remembers by size, inode, and both times. No tool can put the change time back after an edit."""

    def __init__(self, path: Path, *, of_linked_files: bool = False) -> None:
        """Open the cache of digests.

        With `of_linked_files`, change times are ignored, since a hard link renews them.
        """
        self._path = path
        self._of_linked_files = of_linked_files
        self._used: _Known = {}
        self._used_facts: set[str] = set()
        self._learned = False

    @functools.cached_property
    def _saved(self) -> _Saved:
        try:
            return msgspec.msgpack.decode(self._path.read_bytes(), type=_Saved)
        except (OSError, ValueError, msgspec.DecodeError):
            return {}, set()

    @property
    def _known(self) -> _Known:
        return self._saved[0]

    def holds(self, fact: str, check: Callable[[], bool]) -> bool:
        """Return whether a statement about digests is true. One that was true before is not checked again."""
        if fact not in self._saved[1]:
            if not check():
                return False
            self._learned = True
        self._used_facts.add(fact)
        return True

    def of(self, path: Path | str, status: os.stat_result | None = None) -> str:
        status = status or os.stat(path)
        name = os.fsencode(path)
        changed = status.st_mtime_ns if self._of_linked_files else status.st_ctime_ns
        stamp = (status.st_size, status.st_ino, status.st_mtime_ns, changed)
        known = self._known.get(name)
        if known is None or known[:4] != stamp:
            settled = time.time_ns() - changed > _SETTLED_NANOSECONDS
            known = (*stamp, sha256_file(path))
            if not settled:
                return known[4]
            self._known[name] = known
            self._learned = True
        self._used[name] = known
        return known[4]

    def save(self) -> None:
        if self._learned:
            mostly_stale = len(self._known) > 2 * len(self._used) + 1000
            saved = (self._used, self._used_facts)
            if not mostly_stale:
                saved = (self._known, self._used_facts or self._saved[1])
            write_atomically(self._path, msgspec.msgpack.encode(saved))
