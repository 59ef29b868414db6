"""Carries the compiler caches through the shared store: for each target, what its last build used."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wheelyard.base.files import discard, replacing, sha256_file, sha256_json
from wheelyard.inside.messages.jobs import CCACHE_LOG, CYTHON_LOG, SCCACHE_LOG
from wheelyard.store.shared import DamagedEntry, SharedStore

# The entries of ccache, of the Cython cache and of sccache, and not their counters or locks.
_ENTRY = re.compile(r"([0-9a-f]|cython|rust/\d+)(/\w+)*/[\w-]{20,}(\.\w+)?")
# How each cache's log names the key of an entry that a build has used or made.
_LOGGED_KEY = {
    CCACHE_LOG: re.compile(r"\] (?:Stored|Retrieved) (\w{20,}) (?:in|from) local storage"),
    CYTHON_LOG: re.compile(r"(\w{20,})"),
    SCCACHE_LOG: re.compile(r"Hash key: (\w{20,})"),
}
_TAKEN = "tmp/taken"  # an empty file for each entry that came from a shared store


class _Record(msgspec.Struct):
    sha256: str
    size: int


def _key_of(entry: str) -> str:
    """Return the key of an entry, given its path in the cache. ccache spreads a key over directory names."""
    if entry.startswith(("cython/", "rust/")):
        return entry.rpartition("/")[2]
    return entry.replace("/", "")


def _mark_of(folder: Path, entry: Path) -> Path:
    return folder / _TAKEN / _key_of(entry.relative_to(folder).as_posix())


def _take(shared: SharedStore, name: str, folder: Path, archive: Path) -> set[Path]:
    """Add the stored entries to `folder`, and give them."""
    stored, entries = shared.read_record(name), set()
    if stored is None:
        return set()
    try:
        record = msgspec.json.decode(stored, type=_Record)
        shared.fetch(record.sha256, record.size, archive)
        with tarfile.open(archive) as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() else None
                if content and _ENTRY.fullmatch(member.name):
                    entries.add(folder / member.name)
                    if not (folder / member.name).exists():
                        _mark_of(folder, folder / member.name).touch()
                        with replacing(folder / member.name) as partial, partial.open("wb") as stream:
                            shutil.copyfileobj(content, stream)
    except (DamagedEntry, msgspec.DecodeError, tarfile.TarError):
        shared.report_damage()
    return entries


def _logged_entries(folder: Path, journal: Path) -> set[Path]:
    """Return the entries that a build's own logs name. Other builds use the same caches at the same time."""
    keys = set()
    for name, pattern in _LOGGED_KEY.items():
        with contextlib.suppress(FileNotFoundError), (journal / name).open(errors="replace") as log:
            for line in log:
                keys.update(pattern.findall(line))
    used = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            entry = path.relative_to(folder).as_posix()
            if _ENTRY.fullmatch(entry) and _key_of(entry) in keys:
                used.add(path)
    return used


def _give(shared: SharedStore, name: str, folder: Path, entries: set[Path], archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for path in sorted(entries):
            with contextlib.suppress(FileNotFoundError):
                tar.add(path, path.relative_to(folder).as_posix())
    digest = sha256_file(archive)
    shared.write(name, msgspec.json.encode(_Record(digest, archive.stat().st_size)), {digest: archive})


@contextlib.contextmanager
def carried(
    shared: SharedStore, subject: object, folder: Path, journal: Path, scratch: Path
) -> Iterator[bool]:
    """Take a target's entries from the shared store before a build, and give it those that the build used.

    Yield whether any of the target's entries in `folder` came from a shared store, in this run or an earlier
    one. The build logs what it uses in `journal`, as it goes. So one that is stopped still adds what it
    compiled, and the next goes on from there.
    """
    name = f"compiled/{sha256_json(subject)[:40]}"
    (folder / _TAKEN).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as own, contextlib.ExitStack() as stack:
        earlier = _take(shared, name, folder, Path(own, "taken.tar"))
        if shared.writes:
            journal.mkdir()
            stack.callback(discard, journal)
        try:
            yield any(_mark_of(folder, entry).exists() for entry in earlier)
            earlier = set()
        finally:
            if shared.writes and (used := _logged_entries(folder, journal)):
                _give(shared, name, folder, used | earlier, Path(own, "given.tar"))
