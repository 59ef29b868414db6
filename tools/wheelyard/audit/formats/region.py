"""A window on a file. Every read is checked, so a damaged size is an error and never an allocation."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

MAX_TABLE_BYTES = 64 << 20
_BLOCK = 1 << 20
_MAX_STRING = 1 << 15


class Corrupt(Exception):
    """The bytes are not what their format says."""


@dataclass(frozen=True)
class Region:
    stream: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> Region:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Corrupt(f"{what} is cut short")
        return Region(self.stream, self.start + offset, size)

    def rest(self, offset: int, what: str) -> Region:
        return self.part(offset, self.size - offset, what)

    def peek(self, offset: int, size: int) -> bytes:
        """Return up to `size` bytes at `offset`."""
        if not 0 <= offset < self.size:
            return b""
        self.stream.seek(self.start + offset)
        return self.stream.read(min(size, self.size - offset))

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.part(offset, size, what)
        if size > MAX_TABLE_BYTES:
            raise Corrupt(f"{what} is over the limit of {MAX_TABLE_BYTES >> 20} MiB")
        return self.peek(offset, size)

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))

    def string(self, offset: int, what: str) -> str:
        """Return the text at `offset`, up to its NUL."""
        for size in (256, _MAX_STRING):
            text, terminator, _ = self.peek(offset, size).partition(b"\0")
            if terminator:
                return text.decode(errors="replace")
        raise Corrupt(f"{what} does not end")

    def search(self, needle: bytes) -> Iterator[int]:
        """Yield each offset at which `needle` starts."""
        for block_start in range(0, self.size, _BLOCK):
            block = self.peek(block_start, _BLOCK + len(needle) - 1)
            found = block.find(needle)
            while found >= 0:
                yield block_start + found
                found = block.find(needle, found + 1)


class RecordLimit:
    """Bounds a walk over records whose number the file decides."""

    def __init__(self, count: int, what: str) -> None:
        self._limit = self._left = count
        self._what = what

    def spend(self, count: int = 1) -> None:
        self._left -= count
        if self._left < 0:
            raise OverLimit(f"it has more than the limit of {self._limit:,} {self._what}")


class OverLimit(Corrupt):
    pass
