"""What earlier runs learned about one repository. Findings and crashes are never kept."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelyard.base.files import write_atomically
from wheelyard.base.places import cache_folder
from wheelyard.style.keys import digest

FORMAT = 1
_MAX_ENTRIES = 300_000
_Value = TypeVar("_Value")
Link = tuple[int, int, str]  # line, column, destination


class _Stored(msgspec.Struct):
    format: int = FORMAT
    # By key: True if the tool read the file and passed it, False if its config told it to skip the file.
    passed: dict[bytes, bool] = {}
    links: dict[bytes, list[Link]] = {}


def _newest(entries: dict[bytes, _Value]) -> dict[bytes, _Value]:
    return dict(itertools.islice(entries.items(), max(0, len(entries) - _MAX_ENTRIES), None))


class VerdictCache:
    def __init__(self, root: Path) -> None:
        # With the format in the name, two versions of wheelyard never read each other's file.
        self._path = cache_folder() / "style" / "results" / f"{digest(os.fsencode(root)).hex()}.{FORMAT}"
        try:
            stored = msgspec.msgpack.decode(self._path.read_bytes(), type=_Stored)
        except (OSError, ValueError, msgspec.DecodeError):
            stored = _Stored()
        self.passed = stored.passed
        self.links = stored.links
        self._size = len(self.passed) + len(self.links)

    def save(self) -> None:
        if len(self.passed) + len(self.links) > self._size:
            stored = _Stored(passed=_newest(self.passed), links=_newest(self.links))
            with contextlib.suppress(OSError):  # the verdict stands, even if it cannot be remembered
                write_atomically(self._path, msgspec.msgpack.encode(stored))
