"""Files by URI: local ones, plugins' and fsspec's, with an optional block cache."""

from __future__ import annotations

import atexit
import hashlib
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from felloe import _files
from felloe._core import Tensor, tensor

if TYPE_CHECKING:
    from felloe._typing import Data

__all__ = [
    "BlockCache",
    "CacheStats",
    "File",
    "FileInfo",
    "load",
    "load_plugin",
    "register_fsspec",
    "save",
    "schemes",
    "stat",
    "unregister",
    "write",
]

Uri = str | os.PathLike[str]


class FileInfo(NamedTuple):
    size: int
    signature: int


class CacheStats(NamedTuple):
    bytes: int
    blocks: int
    hits: int
    fetches: int


class File:
    """A file open for reading, which threads may share."""

    def __init__(self, uri: Uri) -> None:
        self._reader: _files.Reader | None = _files.Reader(os.fsdecode(uri))

    def __enter__(self) -> File:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, offset: int, count: int) -> bytes:
        """`count` bytes from `offset` on, or fewer at the end of the file."""
        reader = self._reader
        if reader is None:
            raise ValueError("the file is closed")
        return reader.read(offset, count)

    def close(self) -> None:
        self._reader = None


def stat(uri: Uri) -> FileInfo:
    return FileInfo(*_files.stat(os.fsdecode(uri)))


def write(uri: Uri, content: bytes) -> None:
    """Replaces the whole file; a local one atomically."""
    _files.write(os.fsdecode(uri), content if isinstance(content, bytes) else bytes(memoryview(content)))


def load(uri: Uri, device: str = "cpu") -> Tensor:
    """Reads a .npy file."""
    return _files.load_npy(os.fsdecode(uri), device)


def save(uri: Uri, x: Data) -> None:
    """Writes a .npy file, under exactly this name."""
    _files.save_npy(os.fsdecode(uri), tensor(x))


def schemes() -> list[str]:
    return _files.schemes()


def load_plugin(path: Uri) -> None:
    """Loads a shared library that exports FL_InitFilesystemPlugin, and registers its filesystem."""
    _files.load_plugin(os.path.abspath(path))


def unregister(scheme: str) -> None:
    _files.unregister(scheme)


class _Fsspec:
    # What filesystems call a file's version. Other details, such as its last reading, change without it.
    _VERSION_KEYS = (
        "size",
        "mtime",
        "created",
        "ino",
        "etag",
        "lastmodified",
        "last_modified",
        "updated",
        "generation",
        "versionid",
        "md5",
        "crc",
    )

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def _path(self, uri: str) -> str:
        scheme, _, path = uri.partition("://")
        protocols = self._filesystem.protocol
        # A filesystem takes its own URIs as they are, and some, such as HTTP's, need them whole.
        return uri if scheme in ((protocols,) if isinstance(protocols, str) else protocols) else path

    def stat(self, uri: str) -> tuple[int, int]:
        info = self._filesystem.info(self._path(uri))
        if info.get("type") == "directory":
            raise IsADirectoryError(uri)
        version = repr([value for key, value in sorted(info.items()) if key.lower() in self._VERSION_KEYS])
        return info["size"], int.from_bytes(
            hashlib.blake2b(version.encode(), digest_size=8).digest(), "little"
        )

    def open(self, uri: str) -> Callable[[int, int], bytes]:
        path, size = self._path(uri), self.stat(uri)[0]

        def read(offset: int, count: int) -> bytes:
            end = min(offset + count, size)
            content: bytes = self._filesystem.cat_file(path, start=offset, end=end) if offset < end else b""
            return content

        return read

    def write(self, uri: str, content: bytes) -> None:
        self._filesystem.pipe_file(self._path(uri), content)


def register_fsspec(scheme: str, filesystem: Any = None) -> None:
    """Serves `scheme://` URIs from an fsspec filesystem; by default, fsspec's own for that scheme."""
    if filesystem is None:
        import fsspec

        filesystem = fsspec.filesystem(scheme)
    _files.register(scheme, _Fsspec(filesystem))


_open_caches: set[BlockCache] = set()


_thread = threading.local()


def _marking_thread(clock: Callable[[], float]) -> Callable[[], float]:
    def read() -> float:
        _thread.in_clock = True
        try:
            return clock()
        finally:
            _thread.in_clock = False

    return read


class BlockCache:
    """Caches, until it is closed, the blocks of files that are opened under a scheme.

    A file with a block older than `max_staleness` seconds is dropped; 0 means never. `clock` gives the
    time in seconds, and may be called from another thread.
    """

    def __init__(
        self,
        scheme: str,
        *,
        block_size: int = 1 << 20,
        max_bytes: int = 1 << 28,
        max_staleness: float = 0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        clock = _marking_thread(clock) if clock else None
        self._cache: _files.Cache | None = _files.Cache(scheme, block_size, max_bytes, max_staleness, clock)
        _open_caches.add(self)

    def __enter__(self) -> BlockCache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def stats(self) -> CacheStats:
        cache = self._cache
        if cache is None:
            raise ValueError("the cache is closed")
        return CacheStats(*cache.stats())

    def close(self) -> None:
        if getattr(_thread, "in_clock", False):  # closing waits for the clock to return
            raise RuntimeError("a block cache cannot be closed from inside a clock")
        self._cache = None
        _open_caches.discard(self)


@atexit.register
def _close_caches() -> None:
    # A pruning thread must not call a Python clock while the interpreter shuts down.
    for cache in list(_open_caches):
        cache.close()
