"""Writes a wheel's RECORD file, for the repair step and for the wheels that the harness itself packs."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable

from installer.records import Hash, RecordEntry
from installer.utils import construct_record_file


def record_entry(name: str, blocks: Iterable[bytes]) -> RecordEntry:
    """Return the row for a member of the wheel, given its content."""
    digest, size = hashlib.sha256(), 0
    for block in blocks:
        digest.update(block)
        size += len(block)
    value = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
    return RecordEntry(name, Hash("sha256", value), size)


def record_file(own_name: str, entries: Iterable[RecordEntry]) -> bytes:
    """Return the content of a RECORD that lists these members, and then itself."""
    rows = [*entries, RecordEntry(own_name, None, None)]
    return construct_record_file((("purelib", row) for row in rows), lambda scheme: None).read()  # type: ignore[misc]
