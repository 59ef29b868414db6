"""Which files are the project's suite: those that plain pytest would run in the checkout."""

from __future__ import annotations

import fnmatch
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from wheelyard.base.errors import UsageError
from wheelyard.config.ini import read_ini
from wheelyard.config.toml import read_toml
from wheelyard.project.sources import under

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

    @classmethod
    def read(cls, folder: Path) -> PytestSettings:
        for path in filter(Path.is_file, (folder / name for name in _PYTEST_TABLES)):
            table = _read_table(path)
            if table is not None or "pytest" in path.name:  # its own files count even when they are empty
                return cls(table or {})
        return cls({})

    def words(self, key: str, default: Sequence[str] = ()) -> list[str]:
        value = self.table.get(key, default)
        if isinstance(value, list | tuple):
            return list(map(str, value))
        try:
            return shlex.split(str(value))
        except ValueError as error:
            raise UsageError(f"pytest's `{key}` cannot be read: {error}", "Correct it.") from error

    def named_files(self, args: Sequence[str]) -> list[str]:
        """The settings files that arguments name."""
        return _NAMES_A_FILE.findall(" ".join([*self.words("addopts"), *args]))


@dataclass(frozen=True)
class Suite:
    """Paths are relative to the project."""

    paths: list[str]  # copied beside the installed wheel
    # Tests inside a package. If that is the wheel's, a copy would hide it, so the wheel's own must be run.
    in_package: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # tracked, but not on disk
    # pytest is to search for itself, since it obeys `collect_ignore` only in what it was not told to run.
    is_searched: bool = False


def _is_in_package(name: str, names: Collection[str]) -> bool:
    """Whether it lies in a package, or holds one, other than a folder of tests."""
    folders = [name, *map(str, PurePosixPath(name).parents[:-1])]
    outermost = next((folder for folder in reversed(folders) if f"{folder}/__init__.py" in names), None)
    if outermost is None:
        return PurePosixPath(name).name == "src"
    return not {"test", "tests"}.intersection(PurePosixPath(outermost).parts)


def _collected(names: Collection[str], settings: PytestSettings) -> list[str]:
    patterns, skipped = (
        settings.words("python_files", _PYTHON_FILES),
        settings.words("norecursedirs", _NOT_SEARCHED),
    )
    ignored = re.findall(r"--ignore[ =](\S+)", " ".join(settings.words("addopts")))
    is_test = re.compile("|".join(fnmatch.translate(f"*/{pattern}") for pattern in patterns) or "$^")
    found = []
    for path in (PurePosixPath(name) for name in names if is_test.match(f"/{name}") and name.endswith(".py")):
        is_skipped = any(folder.match(pattern) for folder in path.parents[:-1] for pattern in skipped)
        if not (is_skipped or any(path.is_relative_to(os.path.normpath(each)) for each in ignored)):
            found.append(str(path))
    return sorted(found)


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    """The files and folders that one of `testpaths` names. They are looked for among `names`, not on disk."""
    pattern = os.path.normpath(pattern)
    if not re.search(r"[*?[]", pattern):
        return [pattern] if pattern == "." or any(under(name, [pattern]) for name in names) else []
    depth = pattern.count("/") + 1
    paths = {*names, *(str(folder) for name in names for folder in PurePosixPath(name).parents[:-1])}
    if "**" in pattern:
        spellings = (pattern, pattern.replace("**/", ""))
        return sorted(path for path in paths if any(fnmatch.fnmatchcase(path, each) for each in spellings))
    return sorted(
        path for path in paths if path.count("/") + 1 == depth and fnmatch.fnmatchcase(path, pattern)
    )


def _testpaths(root: Path, package: str, names: Collection[str]) -> tuple[list[str], PytestSettings]:
    for base in dict.fromkeys((".", package)):
        settings = PytestSettings.read(root / base)
        paths = [path for each in settings.words("testpaths") for path in _matching(f"{base}/{each}", names)]
        if paths and "." not in paths:
            return list(dict.fromkeys(paths)), settings
    return [], PytestSettings.read(root)


def find_suite(root: Path, package: str, names: Collection[str]) -> Suite:
    """`names` are the project's files, and `package` is the folder that it builds."""
    testpaths, settings = _testpaths(root, package, names)
    tests = _collected(names, settings)
    if testpaths:
        tests = [name for name in tests if under(name, testpaths)]
        paths = [path for path in testpaths if not _is_in_package(path, names)]
    else:
        usual = (os.path.normpath(f"{base}/{name}") for base in (".", package) for name in ("tests", "test"))
        paths = [path for path in usual if (root / path).is_dir()][:1]
    absent = [name for name in tests if not (root / name).exists()]
    in_package, usual_paths = [], list(paths)
    for name in tests:
        if under(name, paths) or name in absent:
            continue
        if _is_in_package(name, names):
            in_package.append(name)
        else:  # with its folder, where that is one of tests, for the sake of their helpers and data
            folders = [str(each) for each in PurePosixPath(name).parents if "test" in each.name]
            paths.append(folders[-1] if folders else name)
    return Suite(
        [path for path in paths if (root / path).exists()],
        in_package,
        absent,
        is_searched=paths != usual_paths,
    )
