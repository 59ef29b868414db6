"""Where in a repository the package is, and which of its sources lie outside that folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.config.toml import read_toml
from wheelyard.onboard.data import read_text
from wheelyard.onboard.proposed_settings import ProposedSettings

_NOT_SHIPPED = re.compile(
    r"\..*|docs?|examples?|samples?|bench\w*|tests?|testing|vendor.*|third.?party|build"
)
_BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml", "MANIFEST.in")


def _is_package(folder: Path) -> bool:
    """Return whether a directory holds a Python package.

    A pyproject.toml may hold only the settings of tools.
    """
    if (folder / "setup.py").is_file():
        return True
    path = folder / "pyproject.toml"
    return path.is_file() and bool(re.search(r"(?m)^\s*\[(project|build-system)\]", read_text(path)))


def packages_below(root: Path) -> list[str]:
    folders = sorted(path.relative_to(root) for pattern in ("*", "*/*") for path in root.glob(pattern))
    shipped = (each for each in folders if not any(map(_NOT_SHIPPED.fullmatch, each.parts)))
    return [folder.as_posix() for folder in shipped if _is_package(root / folder)]


def find_package(root: Path, named: str | None) -> str:
    """Return the package's directory, relative to `root`."""
    if named is not None:
        folder = os.path.relpath(root / named, root)
        if folder.split(os.sep)[0] == ".." or not _is_package(root / folder):
            raise UsageError(
                f"{named} is not a package in this folder", "Name the folder of its pyproject.toml."
            )
        return folder
    if _is_package(root):
        return "."
    for name, keys in (("wheelyard.toml", ()), ("pyproject.toml", ("tool", "wheelyard"))):
        settings = read_toml(root / name) if (root / name).is_file() else None
        for key in keys:
            settings = settings.get(key) if isinstance(settings, dict) else None
        if isinstance(settings, dict):
            return str(settings.get("package", "."))
    found = packages_below(root)
    if len(found) > 1:
        raise UsageError(
            f"there are {len(found)} packages here: {', '.join(found)}",
            "Name one with --package, or run `wheelyard init` in the folder of each.",
        )
    return found[0] if found else "."


def sources_above(package: Path, top: Path) -> list[Path]:
    """Return the files and folders outside the package that its build files name."""
    text = "\n".join(read_text(package / name) for name in _BUILD_FILES)
    words = re.findall(r"""(?:^|[\s"'(=/])(\.\.(?:/[\w.+-]+)*)(?=[\s"')/]|$)""", text, re.MULTILINE)
    paths = {Path(os.path.normpath(package / word)) for word in words}
    outside = [path for path in paths if path.exists() and path.is_relative_to(top)]
    return sorted(path for path in outside if not path.is_relative_to(package))


def describe_layout(root: Path, package: Path, top: Path, draft: ProposedSettings) -> None:
    """Add the package's location.

    This comes last, since until now paths have been relative to the package.
    """
    folder = package.relative_to(root).as_posix()
    if package != root:
        draft.set("package", folder)
        for key in ("test.paths", "test.files", "test.gpu"):
            if paths := draft.get(key):
                draft.set(key, [path if path == "." else f"{folder}/{path}" for path in paths])
        if command := draft.get("test.command"):
            draft.set("test.command", f"cd {folder} && {command}")
    above = sources_above(package, top)
    names = ", ".join(os.path.relpath(path, package) for path in above)
    if all(path.is_relative_to(root) for path in above):
        draft.extend("build.files", (path.relative_to(root).as_posix() for path in above))
    else:
        draft.left_out.append(f"The build reads {names}; to give it those, run `wheelyard init` at the top.")
    if above:
        draft.notes.append(
            f"A wheel is built from the sdist alone, so the sdist must hold {names}. maturin sees to that; "
            f"with another backend, put symbolic links to them in {package.name} and build from those."
        )
    others = [
        name for name in packages_below(root) if not (root / name).is_relative_to(package) or folder == "."
    ]
    if others:
        draft.notes.append(
            f"Other packages need an `init` of their own, in their folder: {', '.join(others)}."
        )
