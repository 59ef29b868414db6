"""Finds the Python files that a build did more with than copy. A draft never takes a short cut past them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from .jobs import COMPILED_FILE, BuildJob

# meson.build is not among them: it names every file that it installs, and build.ninja those that it reads.
_RULES = (
    "setup.py",
    "setup.cfg",
    "pyproject.toml",
    "CMakeLists.txt",
    "*.cmake",
    "Makefile",
    "build.ninja",
    "build.rs",
)
_PYTHON_FILE = re.compile(r"([\w-]+)\.pyi?\b")
_MESON_CALL = re.compile(
    r"\b(?:run_command|configure_file|fs\.read|find_program)\s*\((?:[^()]|\([^()]*\))*\)"
)


def _texts(work: Path, job: BuildJob) -> Iterator[str]:
    yield from job.before
    for folder in (work / job.package, work / "build"):
        for path in folder.rglob("*"):
            if path.name == "meson.build":
                yield from _MESON_CALL.findall(path.read_text(errors="replace"))
            elif any(map(path.match, _RULES)) and path.name != "cmake_install.cmake" and path.is_file():
                yield path.read_text(errors="replace")


def used_modules(work: Path, job: BuildJob, libraries: list[Path]) -> list[str]:
    """By name alone: those that were imported, compiled, or named in a rule or a command."""
    files = [*(work / "src").rglob("*.pyc"), *libraries]
    if (work / COMPILED_FILE).exists():
        files += map(Path, (work / COMPILED_FILE).read_text(errors="replace").splitlines())
    stems = {path.name.partition(".")[0] for path in files}
    return sorted(stems.union(["setup"], *(_PYTHON_FILE.findall(text) for text in _texts(work, job))))
