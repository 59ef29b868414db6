"""What a package's own files say about how it is built."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelyard.config.toml import read_toml
from wheelyard.errors import UsageError, did_you_mean
from wheelyard.files import sha256_json

_VERSIONERS = re.compile(
    r"scm|vcs|versioneer|versioningit|dynamic.versioning|dunamai|miniver|\bpbr\b|git.version"
)
_RUNS_GIT = re.compile(r"""["']git["' ]|\bgit (describe|rev-|log)""")


@dataclass(frozen=True)
class Package:
    backend: str
    backend_path: tuple[str, ...]
    requires: tuple[str, ...]
    dependencies: tuple[str, ...]
    versioned_by_git: bool
    reads_git: bool
    fingerprint: str  # of the files that decide what its backend asks for

    @property
    def packs_head(self) -> bool:
        """Its sdist is made from git's HEAD, and not from the files."""
        return self.backend == "mesonpy"


def _words(table: Mapping[str, Any], key: str, path: Path) -> tuple[str, ...]:
    value = table.get(key, [])
    if not (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        raise UsageError(f"{path}: `{key}` must be a list of texts", "Correct it.")
    return tuple(value)


def _table(document: Mapping[str, Any], key: str, path: Path) -> Mapping[str, Any]:
    if not isinstance(table := document.get(key, {}), dict):
        raise UsageError(f"{path}: `{key}` must be a table", "Correct it.")
    return table


def read_package(folder: Path) -> Package:
    path = folder / "pyproject.toml"
    if not (path.is_file() or (folder / "setup.py").is_file()):
        raise UsageError(
            f"{folder} holds neither pyproject.toml nor setup.py",
            "Run wheelyard in a Python project, or name the package's folder in `package`.",
        )
    document = read_toml(path) if path.is_file() else {}
    system, project = _table(document, "build-system", path), _table(document, "project", path)
    scripts = "".join(
        script.read_text(errors="replace")
        for script in (folder / "setup.py", folder / "setup.cfg", folder / "meson.build")
        if script.is_file()
    )
    tools = {name: table for name, table in _table(document, "tool", path).items() if name != "wheelyard"}
    requires = _words(system, "requires", path) if "requires" in system else ("setuptools>=40.8",)
    backend = str(system.get("build-backend", "setuptools.build_meta:__legacy__"))
    declared = json.dumps([requires, list(tools), tools.get("pdm"), scripts], default=str)
    versioned = "version" not in project and bool(_VERSIONERS.search(declared) or "describe" in scripts)
    return Package(
        backend=backend,
        backend_path=_words(system, "backend-path", path),
        requires=requires,
        dependencies=_words(project, "dependencies", path),
        versioned_by_git=versioned,
        reads_git=backend == "mesonpy" or bool(_VERSIONERS.search(declared) or _RUNS_GIT.search(scripts)),
        fingerprint=sha256_json([json.dumps([system, tools], default=str), scripts]),
    )


def dependency_groups(folders: Sequence[Path], names: Sequence[str]) -> list[str]:
    """The requirements of PEP 735 groups, from the pyproject.toml in any of the folders."""
    if not names:
        return []
    groups: dict[str, Any] = {}
    for path in (folder / "pyproject.toml" for folder in folders):
        if path.is_file():
            groups |= {_normal(n): g for n, g in _table(read_toml(path), "dependency-groups", path).items()}

    def members(name: str, within: tuple[str, ...]) -> Iterator[str]:
        if _normal(name) in within or not isinstance(groups.get(_normal(name)), list):
            problem = (
                "includes itself" if _normal(name) in within else f"is unknown{did_you_mean(name, groups)}"
            )
            raise UsageError(
                f"the dependency group `{name}` {problem}", "Correct `test.groups` or the group."
            )
        for item in groups[_normal(name)]:
            if isinstance(item, dict):
                yield from members(str(item.get("include-group")), (*within, _normal(name)))
            else:
                yield str(item)

    return [requirement for name in names for requirement in members(name, ())]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement_name(requirement: str) -> str:
    return _normal(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])
