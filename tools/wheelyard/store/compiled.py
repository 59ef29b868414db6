"""Carries the compiler caches through the shared store: for each target, what its last build used."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wheelyard.base.files import replacing, sha256_file, sha256_json
from wheelyard.store.shared import Damaged, SharedStore

# The entries of ccache, of the Cython cache and of sccache, and not their counters or locks.
_ENTRY = re.compile(r"([0-9a-f]|cython|rust/\d+)(/\w+)*/[\w-]{20,}(\.\w+)?")


class _Record(msgspec.Struct):
    sha256: str
    size: int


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
                        with replacing(folder / member.name) as partial, partial.open("wb") as stream:
                            shutil.copyfileobj(content, stream)
    except (Damaged, msgspec.DecodeError, tarfile.TarError):
        shared.report_damage()
    return entries


def _used_since(folder: Path, moment: float) -> set[Path]:
    """Each of the caches touches an entry when it is used."""
    used = set()
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if _ENTRY.fullmatch(path.relative_to(folder).as_posix()) and path.stat().st_mtime > moment:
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
def carried(shared: SharedStore, subject: object, folder: Path, scratch: Path) -> Iterator[None]:
    """Around a build. One that is stopped adds what it compiled, so that the next goes on from there."""
    name = f"compiled/{sha256_json(subject)[:40]}"
    with tempfile.TemporaryDirectory(dir=scratch) as own:
        earlier = _take(shared, name, folder, Path(own, "taken.tar"))
        started = time.time()
        try:
            yield
            earlier = set()
        finally:
            if shared.writes and (used := _used_since(folder, started)):
                _give(shared, name, folder, used | earlier, Path(own, "given.tar"))
