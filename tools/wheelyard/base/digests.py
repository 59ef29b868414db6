"""File digests that are read again only when the file may have changed."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path

import msgspec

from wheelyard.base.files import sha256_file, write_atomically

# A file written this recently could change again within the same tick of a coarse file system clock.
_SETTLED_NANOSECONDS = 2_000_000_000
_Known = dict[bytes, tuple[int, int, int, int, str]]


class Digests:
    """Remembers by size, inode, and both times. No tool can put the change time back after an edit."""

    def __init__(self, path: Path, *, of_linked_files: bool = False) -> None:
        """A hard link renews a file's change time, so that of the store's own files is not gone by."""
        self._path = path
        self._of_linked_files = of_linked_files
        self._used: _Known = {}
        self._learned = False

    @functools.cached_property
    def _known(self) -> _Known:
        try:
            return msgspec.msgpack.decode(self._path.read_bytes(), type=_Known)
        except (OSError, ValueError, msgspec.DecodeError):
            return {}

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
            write_atomically(self._path, msgspec.msgpack.encode(self._used if mostly_stale else self._known))
