"""The local toolkits, as checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelyard.doctor.model import Check
from wheelyard.gpu.toolkits import Installation, Search


def _describe(found: Installation) -> str:
    return f"{'.'.join(map(str, found.version)) or 'an unknown version'} in {found.root}"


def check_search(search: Search, *, is_toolkit: bool, searched_before: Sequence[str] = ()) -> Iterator[Check]:
    found = search.found
    if found is None:
        places = ["the same places as above"] if search.searched == searched_before else search.searched
        remedy = f"Only a `-local` toolchain needs one. {search.remedy}" if is_toolkit else search.remedy
        yield Check(
            search.name, "absent", "not found", remedy, tuple(f"looked in {place}" for place in places)
        )
    else:
        parts = {"compiler": found.compiler} if is_toolkit else {}
        parts |= {"headers": found.include, "library": found.library}
        details = [f"{part}: {path}" for part, path in parts.items() if path]
        details += [f"also {_describe(other)}" for other in search.candidates[1:]]
        if lacking := [part for part, path in parts.items() if not path]:
            summary = f"{_describe(found)}, with no {' or '.join(lacking)}"
            remedy = "To build against it, install its development packages too."
            yield Check(search.name, "warning", summary, remedy, tuple(details))
        else:
            yield Check(search.name, "ok", _describe(found), "", tuple(details))
    for note in search.notes:
        yield Check(search.name, "warning", note)
