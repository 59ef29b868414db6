"""The results of steps: stored by content, found by key, checked on every use.

`objects/<digest>/` holds a result's files and never changes. `results/<step>/<key>.json` points to one, and
is written last and atomically, so an entry is either whole or absent. Beside it lies the key's record.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from wheelyard.base import locks
from wheelyard.base.digests import Digests
from wheelyard.base.files import remove_tree, sha256_file, sha256_json, write_atomically
from wheelyard.store.keys import Key

FORMAT = 1
# A result may have one folder of this name, such as a Python environment, that is too large to hash on every
# use. The store lists it in a file beside it, and checks it by its files' sizes and times.
_TREE, _TREE_LISTING = "tree", "tree.listing"
_DAMAGED = "its cache entry was damaged"


class Pointer(msgspec.Struct):
    format: int
    object: str
    files: dict[str, str]
    data: dict[str, Any]


@dataclass(frozen=True)
class Product:
    data: dict[str, Any] = field(default_factory=dict)
    keep: bool = True  # false for a result that must not be reused, such as a flaky pass


@dataclass(frozen=True)
class Entry:
    folder: Path
    files: dict[str, str]  # relative path -> SHA-256
    data: dict[str, Any]
    reason: str | None = None  # why it had to be made; none if it was found


@dataclass(frozen=True)
class _Miss:
    reason: str | None = None  # none if the key was simply never stored


Producer = Callable[[Path], Product]
Inspector = Callable[[Entry], str | None]  # says why a stored entry will not do, if it will not


class Store:
    def __init__(self, root: Path, scratch: Path, digests: Digests, *, force: bool = False) -> None:
        self._root = root
        self._scratch = scratch
        self._digests = digests
        self._force = force
        self._made: set[str] = set()  # by this run, so `force` does not make them twice

    def obtain(
        self,
        key: Key,
        owner: str,
        produce: Producer,
        inspect: Inspector = lambda entry: None,
        prepare: Callable[[], object] = lambda: None,
    ) -> Entry:
        """The entry for `key`, made by `produce` in an empty folder unless a sound one is stored.

        `owner` names the project and target, whose last key explains a miss. `prepare` is called on a miss,
        before the key is locked, so that others who want the same entry need not wait for it.
        """
        found = self._find(key, inspect)
        if isinstance(found, _Miss):
            prepare()
            with locks.hold(self._root / "locks" / key.digest):
                found = self._find(key, inspect)  # another target or run may have made it meanwhile
                if isinstance(found, _Miss):
                    found = self._make(key, produce, found.reason or self._explain(key, owner))
        self._remember(key, owner)
        return found

    def hint(self, subject: object) -> list[str]:
        """A guess that an earlier run left. A wrong or lost one costs time, and changes no result."""
        try:
            return msgspec.json.decode(self._hint_path(subject).read_bytes(), type=list[str])
        except (OSError, ValueError, msgspec.DecodeError):
            return []

    def leave_hint(self, subject: object, hint: list[str]) -> None:
        write_atomically(self._hint_path(subject), json.dumps(hint))

    def _hint_path(self, subject: object) -> Path:
        return self._root / "hints" / sha256_json(subject)[:40]

    def _pointer_path(self, step: str, digest: str) -> Path:
        return self._root / "results" / step / f"{digest}.json"

    def _last_path(self, key: Key, owner: str) -> Path:
        return self._root / "last" / sha256_json([owner, key.step])[:40]

    def _find(self, key: Key, inspect: Inspector) -> Entry | _Miss:
        if self._force and key.digest not in self._made:
            return _Miss("forced")
        path = self._pointer_path(key.step, key.digest)
        try:
            pointer = msgspec.json.decode(path.read_bytes(), type=Pointer)
        except FileNotFoundError:
            return _Miss()
        except (ValueError, msgspec.DecodeError):
            return _Miss(_DAMAGED)
        if pointer.format != FORMAT:
            return _Miss("its cache entry has another format")
        entry = Entry(self._root / "objects" / pointer.object, pointer.files, pointer.data)
        if pointer.object != _object_name(pointer.files, pointer.data) or not self._is_whole(entry):
            return _Miss(_DAMAGED)
        if reason := inspect(entry):
            return _Miss(reason)
        os.utime(path)  # pruning goes by last use
        return entry

    def _is_whole(self, entry: Entry) -> bool:
        try:
            if any(self._digests.of(entry.folder / name) != sha for name, sha in entry.files.items()):
                return False
            if _TREE_LISTING in entry.files:
                return (entry.folder / _TREE_LISTING).read_bytes() == _list_tree(entry.folder / _TREE)
        except OSError:
            return False
        return True

    def _make(self, key: Key, produce: Producer, reason: str) -> Entry:
        path = self._pointer_path(key.step, key.digest)
        path.unlink(missing_ok=True)  # if this fails now, an earlier pass no longer counts
        folder = Path(tempfile.mkdtemp(prefix=f"{key.step}-", dir=self._scratch))
        product = produce(folder)
        if (folder / _TREE).is_dir():
            (folder / _TREE_LISTING).write_bytes(_list_tree(folder / _TREE))
        files = _hash_files(folder)
        if not product.keep:
            return Entry(folder, files, product.data, reason)
        name = _object_name(files, product.data)
        entry = Entry(self._root / "objects" / name, files, product.data, reason)
        with locks.hold(self._root / "locks" / name):
            if not (entry.folder.is_dir() and self._is_whole(entry)):
                remove_tree(entry.folder)
                entry.folder.parent.mkdir(exist_ok=True)
                folder.rename(entry.folder)
        write_atomically(path.with_suffix(".key"), key.record)
        write_atomically(path, msgspec.json.encode(Pointer(FORMAT, name, files, product.data)))
        self._made.add(key.digest)
        return entry

    def _explain(self, key: Key, owner: str) -> str:
        try:
            last = self._last_path(key, owner).read_text()
            earlier = self._pointer_path(key.step, last).with_suffix(".key").read_bytes()
            return key.changes_since(earlier) or "its last result was not kept"
        except (OSError, ValueError, KeyError, TypeError):
            return "first run"

    def _remember(self, key: Key, owner: str) -> None:
        path = self._last_path(key, owner)
        with contextlib.suppress(OSError):
            if path.read_bytes() == key.digest.encode():
                return
        if self._pointer_path(key.step, key.digest).exists():
            write_atomically(path, key.digest)


def _object_name(files: dict[str, str], data: dict[str, Any]) -> str:
    return sha256_json([files, data])[:40]


def _tree_members(tree: bytes, prefix: bytes = b"") -> Iterator[tuple[bytes, object]]:
    for entry in sorted(os.scandir(os.path.join(tree, prefix)), key=lambda entry: entry.name):
        name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            yield name, None
            yield from _tree_members(tree, name + b"/")
        elif stat.S_ISLNK(status.st_mode):
            yield name, os.readlink(entry.path)
        else:
            yield name, (status.st_size, status.st_mtime_ns)


def _list_tree(tree: Path) -> bytes:
    return msgspec.msgpack.encode(list(_tree_members(os.fsencode(tree))))


def _hash_files(folder: Path) -> dict[str, str]:
    files = {}
    for parent, folders, names in os.walk(folder):
        if parent == str(folder) and _TREE in folders:
            folders.remove(_TREE)
        for path in (Path(parent, name) for name in names):
            files[path.relative_to(folder).as_posix()] = sha256_file(path)
    return dict(sorted(files.items()))
