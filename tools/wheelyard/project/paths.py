"""Questions about paths within a project, each at a cost that does not grow with the number of paths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set


def with_parents(name: str) -> Iterator[str]:
    """Yield `a/b/c`, `a/b`, `a`, and then the empty name that stands for the top."""
    while name:
        yield name
        name = name.rpartition("/")[0]
    yield ""


def under(name: str, paths: Set[str]) -> bool:
    """Return whether `name` is one of `paths`, or lies in one of them."""
    return not paths.isdisjoint(with_parents(name))


def folders_of(names: Iterable[str]) -> set[str]:
    """Return every directory that holds one of these files, at any depth."""
    folders: set[str] = set()
    for name in names:
        while name and (name := name.rpartition("/")[0]) not in folders:
            folders.add(name)
    return folders
