"""The results of steps: stored by content, found by key, checked on every use.

`objects/<digest>/` holds a result's files and never changes. `results/<step>/<key>.json` points to one, and
is written last and atomically, so an entry is either whole or absent. Beside it lies the key's record.
"""

from __future__ import annotations

import contextlib
import dataclasses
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
from wheelyard.base.files import file_within, remove_tree, sha256_file, sha256_json, write_atomically
from wheelyard.store.keys import Key
from wheelyard.store.shared import Damaged, SharedStore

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
    is_shared: bool = False
    sizes: dict[str, int] = {}  # in the shared store, where they decide how long a file may take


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
    is_shared: bool = False  # it came from the shared store, now or earlier


@dataclass(frozen=True)
class _Miss:
    reason: str | None = None  # none if the key was simply never stored


Producer = Callable[[Path], Product]
Inspector = Callable[[Entry], str | None]  # says why a stored entry will not do, if it will not


class Store:
    def __init__(
        self,
        root: Path,
        scratch: Path,
        digests: Digests,
        *,
        force: bool = False,
        shared: SharedStore | None = None,
    ) -> None:
        self.shared = shared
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
        travels: bool = False,
    ) -> Entry:
        """The entry for `key`, made by `produce` in an empty folder unless a sound one is stored.

        `owner` names the project and target, whose last key explains a miss. `prepare` is called on a miss,
        before the key is locked, so that others who want the same entry need not wait for it. An entry that
        `travels` is looked for in the shared store too, and offered to it.
        """
        shared = self.shared if travels and not self._force else None
        found = self._find(key, inspect)
        if isinstance(found, _Miss) and shared:
            with locks.hold(self._root / "locks" / key.digest):
                found = self._fetch(shared, key, inspect) or found
        if isinstance(found, _Miss):
            prepare()
            with locks.hold(self._root / "locks" / key.digest):
                found = self._find(key, inspect)  # another target or run may have made it meanwhile
                if isinstance(found, _Miss):
                    found = self._make(key, produce, found.reason or self._explain(key, owner))
        self._remember(key, owner)
        if shared and shared.writes and self._pointer_path(key.step, key.digest).exists():
            self._offer(shared, key, found)
        return found

    def replace(self, key: Key, produce: Producer) -> None:
        """Store an entry, whatever was there."""
        with locks.hold(self._root / "locks" / key.digest):
            self._make(key, produce, "")

    def hint(self, subject: object) -> list[str]:
        """A guess that an earlier run left. A wrong or lost one costs time, and changes no result."""
        path = self._hint_path(subject)
        try:
            if self.shared and not self._force and not path.exists():
                return msgspec.json.decode(
                    self.shared.read_record(f"hints/{path.name}") or b"[]", type=list[str]
                )
            return msgspec.json.decode(path.read_bytes(), type=list[str])
        except (OSError, ValueError, msgspec.DecodeError):
            return []

    def leave_hint(self, subject: object, hint: list[str]) -> None:
        path, content = self._hint_path(subject), json.dumps(hint).encode()
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
        if self.shared and not self._force:
            self.shared.write(f"hints/{path.name}", content, {})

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
        entry = Entry(
            self._root / "objects" / pointer.object, pointer.files, pointer.data, None, pointer.is_shared
        )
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
        return self._keep(key, Entry(folder, files, product.data, reason))

    def _fetch(self, shared: SharedStore, key: Key, inspect: Inspector) -> Entry | None:
        record = shared.read_record(f"{key.step}/{key.digest}")
        if record is None:
            return None
        folder = Path(tempfile.mkdtemp(prefix=f"{key.step}-", dir=self._scratch))
        try:
            pointer = msgspec.json.decode(record, type=Pointer)
            # Here it also covers the key, so that no record can pass for another's.
            if pointer.format != FORMAT or pointer.object != _object_name(
                pointer.files, [key.digest, pointer.data]
            ):
                raise Damaged
            for name, digest in pointer.files.items():
                destination = file_within(folder, name)
                if destination is None:
                    raise Damaged
                shared.fetch(digest, pointer.sizes.get(name, 0), destination)
        except (Damaged, ValueError, msgspec.DecodeError):
            shared.report_damage()
            return None
        entry = Entry(folder, pointer.files, pointer.data, is_shared=True)
        return None if inspect(entry) else self._keep(key, entry)

    def _offer(self, shared: SharedStore, key: Key, entry: Entry) -> None:
        """Even one that it has: pruning goes by when a record was last written."""
        sizes = {name: (entry.folder / name).stat().st_size for name in entry.files}
        checksum = _object_name(entry.files, [key.digest, entry.data])
        record = msgspec.json.encode(Pointer(FORMAT, checksum, entry.files, entry.data, sizes=sizes))
        blobs = {digest: entry.folder / name for name, digest in entry.files.items()}
        shared.write(f"{key.step}/{key.digest}", record, blobs, replace=entry.reason is not None)

    def _keep(self, key: Key, made: Entry) -> Entry:
        """Move an entry's files to their place, and point its key to them."""
        path, folder = self._pointer_path(key.step, key.digest), made.folder
        name = _object_name(made.files, made.data)
        entry = dataclasses.replace(made, folder=self._root / "objects" / name)
        with locks.hold(self._root / "locks" / name):
            if not (entry.folder.is_dir() and self._is_whole(entry)):
                remove_tree(entry.folder)
                entry.folder.parent.mkdir(exist_ok=True)
                folder.rename(entry.folder)
        write_atomically(path.with_suffix(".key"), key.record)
        write_atomically(
            path, msgspec.json.encode(Pointer(FORMAT, name, made.files, made.data, made.is_shared))
        )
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


def _object_name(files: dict[str, str], data: object) -> str:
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
