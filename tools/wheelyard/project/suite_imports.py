"""Finds the public modules of a wheel that its tests import by name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

# Not `ast`, which would take seconds for a large suite in every run. A false match costs only an import.
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^()]*\)|.*)", re.MULTILINE)
_NOT_PUBLIC = re.compile(r"\.(_|tests?(\.|$)|test_|conftest$)")


def _imported_names(source: str) -> Iterator[str]:
    for parent, listed in _IMPORT.findall(source):
        if parent:
            yield parent
        for name in re.findall(r"(?:^|[(,])\s*([\w.]+)", re.sub(r"#.*", "", listed)):
            yield f"{parent}.{name}" if parent else name


def tested_modules(sources: Iterable[str], members: Iterable[str]) -> list[str]:
    """Return the modules among the wheel's `members` that any of the test files' `sources` imports."""
    stems = (member.partition(".")[0] for member in members if member.endswith((".py", ".so")))
    shipped = {stem.removesuffix("/__init__").replace("/", ".") for stem in stems}
    imported = {name for source in sources for name in _imported_names(source)}
    return sorted(name for name in imported & shipped if "." in name and not _NOT_PUBLIC.search(name))
