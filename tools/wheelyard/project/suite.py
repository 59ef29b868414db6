"""Where a project keeps its tests, as far as pytest's settings and the files' names tell.

pytest itself decides what runs. This only says how to start it, which untracked files belong to the suite,
and whether a tracked test is absent.
"""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from wheelyard.base.errors import UsageError
from wheelyard.config.ini import read_ini
from wheelyard.config.toml import read_toml
from wheelyard.project.paths import folders_of, under, with_parents

# In pytest's own order: the first file that has the table is the one that it reads.
_PYTEST_TABLES = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
SETTINGS_FILES = ("conftest.py", *_PYTEST_TABLES, ".coveragerc", ".coveragerc.toml")
_PYTHON_FILES = ("test_*.py", "*_test.py")
_NOT_SEARCHED = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}")
_NAMES_A_FILE = re.compile(r"(?:^| )(?:--cov-config|--config-file|-c)[ =]([^ ]+)")


def _read_table(path: Path) -> Mapping[str, Any] | None:
    name = _PYTEST_TABLES[path.name]
    if path.suffix == ".toml":
        table: Any = read_toml(path)
        for key in name.split("."):
            table = table.get(key) if isinstance(table, dict) else None
        return table.get("ini_options", table) if isinstance(table, dict) else None
    return read_ini(path).get(name)


@dataclass(frozen=True)
class PytestSettings:
    table: Mapping[str, Any]
    exists: bool = True

    @classmethod
    def read(cls, folder: Path) -> PytestSettings:
        for path in filter(Path.is_file, (folder / name for name in _PYTEST_TABLES)):
            table = _read_table(path)
            if table is not None or "pytest" in path.name:  # its own files count even when they are empty
                return cls(table or {})
        return cls({}, exists=False)

    def words(self, key: str, default: Sequence[str] = ()) -> list[str]:
        value = self.table.get(key, default)
        if isinstance(value, list | tuple):
            return list(map(str, value))
        try:
            return shlex.split(str(value))
        except ValueError as error:
            raise UsageError(f"pytest's `{key}` cannot be read: {error}", "Correct it.") from error

    def test_matcher(self) -> Callable[[str], bool]:
        """Return a function that tells whether a path is one of `python_files`."""
        patterns = self.words("python_files", _PYTHON_FILES)
        is_test = re.compile("|".join(fnmatch.translate(f"*/{pattern}") for pattern in patterns) or "$^")
        return lambda name: name.endswith(".py") and bool(is_test.match(f"/{name}"))

    def named_files(self, args: Sequence[str]) -> list[str]:
        """Return the settings files that arguments name."""
        return _NAMES_A_FILE.findall(" ".join([*self.words("addopts"), *args]))


@dataclass(frozen=True)
class Suite:
    """The test files of a project. Paths are relative to the project."""

    paths: list[str]  # the files and directories that hold tests, outside any package
    in_package: list[str] = field(default_factory=list)  # test files inside a package
    absent: list[str] = field(default_factory=list)  # tracked, but not on disk
    testpaths: list[str] = field(default_factory=list)  # where pytest's settings say that it should look
    arguments: list[str] = field(default_factory=list)  # the paths to give pytest; with none it searches


def _is_in_package(name: str, names: Collection[str]) -> bool:
    """Return whether a path lies in a package, or holds one, other than a directory of tests."""
    folders = [name, *map(str, PurePosixPath(name).parents[:-1])]
    outermost = next((folder for folder in reversed(folders) if f"{folder}/__init__.py" in names), None)
    if outermost is None:
        return PurePosixPath(name).name == "src"
    return not {"test", "tests"}.intersection(PurePosixPath(outermost).parts)


def _collected(names: Collection[str], settings: PytestSettings) -> list[str]:
    skipped = settings.words("norecursedirs", _NOT_SEARCHED)
    ignored = set(
        map(os.path.normpath, re.findall(r"--ignore[ =](\S+)", " ".join(settings.words("addopts"))))
    )
    found = []
    for name in filter(settings.test_matcher(), names):
        folders = PurePosixPath(name).parents[:-1]
        if not (
            under(name, ignored) or any(folder.match(pattern) for folder in folders for pattern in skipped)
        ):
            found.append(name)
    return sorted(found)


def _matching(pattern: str, paths: Collection[str]) -> list[str]:
    """Return the files and directories among `paths` that one of `testpaths` names."""
    pattern = os.path.normpath(pattern)
    if not re.search(r"[*?[]", pattern):
        return [pattern] if pattern == "." or pattern in paths else []
    if "**" in pattern:
        spellings = (pattern, pattern.replace("**/", ""))
        return sorted(path for path in paths if any(fnmatch.fnmatchcase(path, each) for each in spellings))
    depth = pattern.count("/")
    return sorted(path for path in paths if path.count("/") == depth and fnmatch.fnmatchcase(path, pattern))


def _testpaths(root: Path, package: str, names: Collection[str]) -> tuple[list[str], str]:
    """Return the paths, and the directory whose settings name them."""
    files_and_folders = {*names, *folders_of(names)} - {""}
    for base in dict.fromkeys((".", package)):
        patterns = PytestSettings.read(root / base).words("testpaths")
        paths = [path for each in patterns for path in _matching(f"{base}/{each}", files_and_folders)]
        if paths and "." not in paths:
            return list(dict.fromkeys(paths)), base
    return [], "."


def _outermost(paths: Sequence[str]) -> list[str]:
    every = set(paths)
    return [path for path in dict.fromkeys(paths) if not under(os.path.dirname(path), every)]


def _arguments(root: Path, package: str, found: Sequence[str]) -> list[str]:
    """Return the paths that pytest must be given.

    Plain pytest reads only the root's settings. Settings further down apply if it is given their tests.
    """
    if PytestSettings.read(root).exists:
        return []
    if package != "." and PytestSettings.read(root / package).exists:
        return _outermost([package, *found])
    folders = {folder for path in found for folder in with_parents(path)} - {""}
    return _outermost(found) if any(PytestSettings.read(root / each).exists for each in folders) else []


def find_suite(root: Path, package: str, names: Collection[str]) -> Suite:
    """Find the project's tests.

    `names` are the project's files, and `package` is the directory that it builds.
    """
    package = os.path.normpath(package)
    testpaths, base = _testpaths(root, package, names)
    tests = _collected(names, PytestSettings.read(root / base))
    if testpaths:
        searched = set(testpaths)
        tests = [name for name in tests if under(name, searched)]
        paths = [path for path in testpaths if not _is_in_package(path, names)]
    else:
        usual = (os.path.normpath(f"{base}/{name}") for base in (".", package) for name in ("tests", "test"))
        paths = [path for path in usual if (root / path).is_dir()][:1]

    known, in_package, absent = set(paths), [], []
    for name in tests:
        if not (root / name).exists():
            absent.append(name)
        elif under(name, known):
            continue
        elif _is_in_package(name, names):
            in_package.append(name)
        else:  # with its directory, where that is one of tests, for the sake of their helpers and data
            folders = [str(each) for each in PurePosixPath(name).parents if "test" in each.name]
            paths.append(folders[-1] if folders else name)
            known.add(paths[-1])
    paths = [path for path in paths if (root / path).exists()]
    arguments = testpaths if base != "." else _arguments(root, package, [*paths, *in_package])
    return Suite(paths, in_package, absent, testpaths, arguments)
