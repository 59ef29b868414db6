"""The crates that a package's Cargo.lock files name."""

from __future__ import annotations

import re

import msgspec

from wheelyard.base.errors import UsageError
from wheelyard.config.downloads import Component
from wheelyard.config.toml import read_toml
from wheelyard.project.sources import Snapshot

_LOCK = re.compile(r"(?!(.*/)?(tests?|docs?|examples?|bench\w*|fuzz\w*|vendor)/)(.*/)?Cargo\.lock")


class _Locked(msgspec.Struct):
    name: str
    version: str
    source: str = ""  # none for the project's own
    checksum: str = ""


def lock_files(source: Snapshot) -> list[str]:
    """Return the Cargo.lock files, the outermost first."""
    return sorted(filter(_LOCK.fullmatch, source.listing), key=lambda name: (name.count("/"), name))


def locked_crates(source: Snapshot) -> tuple[Component, ...]:
    crates = []
    for name in lock_files(source):
        try:
            locked = msgspec.convert(read_toml(source.top / name).get("package", []), list[_Locked])
        except msgspec.ValidationError as error:
            raise UsageError(f"{name} is damaged: {error}", "Run `cargo generate-lockfile`.") from error
        crates += [Component("crate", c.name, c.version, c.source, c.checksum) for c in locked if c.source]
    return tuple(dict.fromkeys(crates))
