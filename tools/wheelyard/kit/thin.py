"""Fills a thin kit's environment from the packages of the machine that runs it.

Only the requirements, and what they require in turn, are linked in. So the machine's other packages cannot
hide one that the wheel forgot to declare, and its own copy of the package is never the one that is tested.
"""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.base.errors import UnusableEnvironment


def _find(name: str, path: Sequence[str]) -> Distribution | None:
    return next(iter(importlib.metadata.distributions(name=name, path=list(path))), None)


def _applies(requirement: Requirement, extras: Sequence[str]) -> bool:
    marker = requirement.marker
    return marker is None or any(marker.evaluate({"extra": extra}) for extra in ("", *extras))


def _files_of(distribution: Distribution, site: Path) -> Iterator[Path]:
    if distribution.read_text("RECORD"):
        yield from (site / file for file in distribution.files or () if ".." not in file.parts)
        return
    # Debian's packages list no files.
    stem = distribution.name.replace("-", "_")
    modules = (distribution.read_text("top_level.txt") or stem.lower()).split()
    for pattern in (f"{stem}-*-info", *modules, *(f"{module}.*" for module in modules)):
        for top in site.glob(pattern):
            yield from (top, *top.rglob("*"))


def _link(distribution: Distribution, site: Path) -> None:
    """Link a package file by file, so that nothing added to the environment lands in the machine's
    directories.
    """
    own_site = Path(str(distribution.locate_file("")))
    for file in filter(Path.is_file, _files_of(distribution, own_site)):
        link = site / file.relative_to(own_site)
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())


def borrow_requirements(
    requirements: Sequence[str], environment: Path, machine_path: Sequence[str], wheel: str
) -> list[str]:
    """Link the machine's packages into an environment, and return them as `name==version`.

    `wheel` is the name of the package under test.
    """
    site = next(environment.glob("lib/*/site-packages"))
    taken: dict[str, Distribution] = {}
    seen: set[str] = set()
    unmet = []
    pending = [each for each in map(Requirement, requirements) if _applies(each, ())]
    declared = list(pending)
    for requirement in pending:  # the list grows as packages name others
        name = canonicalize_name(requirement.name)
        if str(requirement) in seen or name == canonicalize_name(wheel) or _find(name, [str(site)]):
            continue
        seen.add(str(requirement))
        found = _find(name, machine_path)
        # How the machine's packages fit each other is its own affair.
        if requirement in declared and not (found and requirement.specifier.contains(found.version, True)):
            unmet.append(f"{requirement} (it has {found.version})" if found else str(requirement))
        elif found:
            taken[name] = found
            theirs = map(Requirement, found.requires or ())
            pending += (each for each in theirs if _applies(each, sorted(requirement.extras)))
    if unmet:
        raise UnusableEnvironment(
            f"this Python lacks {', '.join(unmet)}, which a thin kit leaves to it",
            "Install that, or make the kit without --thin.",
        )
    for distribution in taken.values():
        _link(distribution, site)
    return [f"{name}=={distribution.version}" for name, distribution in taken.items()]
