"""Updates index pages that several publishes may be rewriting at the same time.

A local directory is locked. A bucket has no lock, and not every service offers conditional writes, so there
each publish keeps a journal. After it rewrites the pages, it records the entries that they must hold in a
new file. It then adds the entries of every record that appeared since it began, and repeats until the pages
need no change. Whoever writes a page last therefore sees the record of any publish that it overwrote, unless
that publish is still running and will notice the loss itself.

Records from before a publish began are ignored, so an entry that a maintainer removed does not come back.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from wheelyard.base.errors import UnusableEnvironment, WheelyardError
from wheelyard.base.files import sha256_json
from wheelyard.release.destinations.storage import Storage

JOURNAL = ".wheelyard-journal"
_MAX_ROUNDS = 50
_Entry = TypeVar("_Entry")
_Content = TypeVar("_Content")


class PageUpdate(Generic[_Entry]):
    def __init__(
        self,
        storage: Storage,
        subject: str,
        entries: list[_Entry],
        record_type: type[list[_Entry]],
        changes: Callable[[list[_Entry]], dict[str, bytes]],
    ) -> None:
        """Prepare to update the index pages of one subject.

        `changes` reads the pages of `subject`, and returns those that must change to hold some entries.
        """
        self._storage = storage
        self._entries = entries
        self._record_type = record_type
        self._changes = changes
        self._records = f"{JOURNAL}/records/{subject}"
        # Until this update ends, the file lists the records that existed when it began. A run that follows
        # a killed one starts from that list, and so restores whatever the killed one overwrote.
        self._progress = f"{JOURNAL}/progress/{sha256_json([subject, msgspec.to_builtins(entries)])[:32]}"

    def is_needed(self) -> bool:
        return bool(self._changes(self._entries) or self._storage.read(self._progress))

    def perform(self) -> None:
        if self._storage.is_local:
            with self._storage.exclusive():
                self._write(self._changes(self._entries))
            return
        seen = self._begin()
        entries = list(self._entries)
        changes = self._changes(entries)
        for _ in range(_MAX_ROUNDS):
            self._write(changes)
            record = f"{os.urandom(16).hex()}.json"
            self._storage.write(f"{self._records}/{record}", msgspec.json.encode(entries))
            seen.add(record)
            for name in sorted(self._storage.names_in(self._records) - seen):
                seen.add(name)
                recorded = self._read(f"{self._records}/{name}", self._record_type) or []
                entries += [entry for entry in recorded if entry not in entries]
            changes = self._changes(entries)
            if not changes:
                self._storage.write(self._progress, b"")
                return
        raise UnusableEnvironment(
            f"the index at {self._storage.url} keeps changing", "Run the same command again."
        )

    def _begin(self) -> set[str]:
        """Return the names of the records that this update ignores."""
        earlier = self._read(self._progress, set[str])
        if earlier is None:
            earlier = self._storage.names_in(self._records)
            self._storage.write(self._progress, msgspec.json.encode(sorted(earlier)))
        return earlier

    def _read(self, name: str, kind: type[_Content]) -> _Content | None:
        content = self._storage.read(name)
        try:
            return msgspec.json.decode(content, type=kind) if content else None
        except msgspec.DecodeError as error:
            raise WheelyardError(
                f"{self._storage.url}/{name} is damaged: {error}", "Remove it, and run the command again."
            ) from error

    def _write(self, pages: dict[str, bytes]) -> None:
        for name, content in pages.items():
            self._storage.write(name, content)
