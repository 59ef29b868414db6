"""Keeps the compressed form of a wheel's large members. Most of them are libraries that no edit changes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import zlib
from pathlib import Path
from typing import Any

_WORTH_KEEPING = 1_000_000


class _Compressor:
    """As much of zlib's compressor as `zipfile` uses."""

    def __init__(self, folder: Path, real: Any, *options: int) -> None:
        self._folder, self._real, self._options = folder, real, options
        self._parts: list[bytes] = []

    def compress(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def flush(self) -> bytes:
        content = b"".join(self._parts)
        if len(content) < _WORTH_KEEPING:
            return self._deflate(content)
        digest = hashlib.sha256(repr((zlib.ZLIB_RUNTIME_VERSION, self._options)).encode())
        digest.update(content)
        path = self._folder / digest.hexdigest()
        with contextlib.suppress(OSError):
            kept = path.read_bytes()
            checksum, deflated = kept[:32], kept[32:]
            if hashlib.sha256(deflated).digest() == checksum:  # the audit checks it against RECORD too
                os.utime(path)
                return deflated
        deflated = self._deflate(content)
        self._folder.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
        partial.write_bytes(hashlib.sha256(deflated).digest() + deflated)
        partial.replace(path)
        return deflated

    def _deflate(self, content: bytes) -> bytes:
        compressor = self._real(*self._options)
        return bytes(compressor.compress(content) + compressor.flush())


def install(folder: Path) -> None:
    zlib.compressobj = functools.partial(_Compressor, folder, zlib.compressobj)  # type: ignore[assignment]
