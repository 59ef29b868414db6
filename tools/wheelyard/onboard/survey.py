"""The facts about a project that its files state. None of its code is run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelyard.base.errors import UsageError
from wheelyard.config.ini import read_ini
from wheelyard.config.interpreters import INTERPRETERS
from wheelyard.config.toml import read_toml
from wheelyard.onboard.data import dig, read_text, requirements_named, table_at, texts
from wheelyard.onboard.old_settings import OldSettings, find_old_settings
from wheelyard.onboard.setup_script import SetupScript, read_setup_script

MAX_FILES = 200_000

_BACKENDS = {
    "setuptools": "setuptools",
    "scikit_build_core": "scikit-build-core",
    "mesonpy": "meson-python",
    "maturin": "maturin",
}
_NOT_SOURCES = re.compile(r"\..*|build|_skbuild|dist|node_modules|__pycache__|wheelyard-out|.*\.egg-info")
_NOT_THE_PACKAGE = re.compile(r"docs?|examples?|samples?|tutorials?|bench(marks?)?|tests?|testing")
_VENDORED = re.compile(
    r"third[_-]?party|3rd[_-]?party|extern(al)?([_-].*)?|vendor(ed)?([_-].*)?|subprojects|deps"
)
_LANGUAGES = {".c": "C", ".cc": "C++", ".cpp": "C++", ".cxx": "C++", ".pyx": "Cython", ".cu": "CUDA"}
_LANGUAGES |= {".hip": "HIP", ".f90": "Fortran", ".f": "Fortran", ".rs": "Rust"}


@dataclass(frozen=True)
class Survey:
    root: Path  # the package's folder
    pyproject: dict[str, Any]
    setup: SetupScript
    setup_cfg: dict[str, dict[str, str]]
    files: tuple[PurePosixPath, ...]

    @property
    def backend(self) -> str:
        declared = str(dig(self.pyproject, "build-system", "build-backend") or "setuptools")
        if dig(self.pyproject, "build-system", "backend-path"):  # the project's own, which wraps a known one
            wrapped = (name for name in _BACKENDS.values() if requirements_named(name, self.build_requires))
            return next(wrapped, declared)
        return _BACKENDS.get(declared.partition(".")[0], declared)

    @property
    def build_requires(self) -> list[str]:
        return texts(dig(self.pyproject, "build-system", "requires"))

    @property
    def dependencies(self) -> list[str]:
        return [
            *texts(dig(self.pyproject, "project", "dependencies")),
            *texts(self.setup.arguments.get("install_requires")),
            *str(dig(self.setup_cfg, "options", "install_requires") or "").splitlines(),
        ]

    @property
    def extras(self) -> dict[str, list[str]]:
        configured = self.setup_cfg.get("options.extras_require", {})
        declared = table_at(self.setup.arguments, "extras_require")
        declared = declared | table_at(self.pyproject, "project", "optional-dependencies")
        extras = {name: text.splitlines() for name, text in configured.items()}
        return extras | {name: texts(value) for name, value in declared.items()}

    @property
    def groups(self) -> dict[str, list[str]]:
        return {name: texts(value) for name, value in table_at(self.pyproject, "dependency-groups").items()}

    @cached_property
    def pythons(self) -> list[str]:
        """Return the Pythons that both the project and wheelyard support."""
        written = (
            dig(self.pyproject, "project", "requires-python")
            or self.setup.arguments.get("python_requires")
            or dig(self.setup_cfg, "options", "python_requires")
            or ""
        )
        try:
            allowed = SpecifierSet(str(written))
        except InvalidSpecifier:
            raise UsageError(
                f"the project's `requires-python` is `{written}`, which is not a version range",
                'Write it like ">=3.10".',
            ) from None
        # Whether a project can do without the GIL is for its maintainers to say.
        versions = [each.version for each in INTERPRETERS if not each.free_threaded]
        pythons = [python for python in versions if any(f"{python}.{patch}" in allowed for patch in (0, 99))]
        if not pythons:
            raise UsageError(
                f"the project needs Python {written}", f"wheelyard builds for {', '.join(versions)}."
            )
        return pythons

    @cached_property
    def sources(self) -> list[PurePosixPath]:
        """Return the files of the package itself."""
        return [
            path
            for path in self.files
            if not any(
                _NOT_THE_PACKAGE.fullmatch(part) or _VENDORED.fullmatch(part) for part in path.parts[:-1]
            )
        ]

    @cached_property
    def built_sources(self) -> list[PurePosixPath]:
        """Return the package's files, with those of each vendored project that the build adds."""
        added = re.findall(
            r"add_subdirectory\s*\(\s*\"?(?:\$\{\w+\}/)?([\w./-]+)", self.text("CMakeLists.txt")
        )
        named = re.findall(r"[\w.-]+/[\w.-]+", self.text("setup.py"))
        folders = [name for name in (*added, *named) if _VENDORED.fullmatch(name.partition("/")[0])]
        vendored = (path for path in self.files if any(map(path.is_relative_to, folders)))
        return self.sources + [p for p in vendored if not any(map(_NOT_THE_PACKAGE.fullmatch, p.parts[:-1]))]

    @cached_property
    def old_settings(self) -> OldSettings:
        return find_old_settings(self.root)

    @cached_property
    def languages(self) -> list[str]:
        suffixes = {path.suffix.lower() for path in self.built_sources}
        return list(dict.fromkeys(name for suffix, name in _LANGUAGES.items() if suffix in suffixes))

    def text(self, *names: str) -> str:
        """Return the content of the package's files that have one of these names."""
        return "\n".join(read_text(self.root / path) for path in self.sources if path.name in names)

    def build_text(self, *names: str) -> str:
        """Return the content of those of `built_sources` that have one of these names."""
        return "\n".join(read_text(self.root / path) for path in self.built_sources if path.name in names)


def _walk(root: Path) -> Iterator[PurePosixPath]:
    count = 0
    for parent, folders, names in os.walk(root):
        if parent != str(root) and ("pyvenv.cfg" in names or "conda-meta" in folders):
            folders.clear()
            continue
        folders[:] = sorted(folder for folder in folders if not _NOT_SOURCES.fullmatch(folder))
        relative = PurePosixPath(Path(parent).relative_to(root).as_posix())
        yield from (relative / name for name in sorted(names))
        count += len(names)
        if count > MAX_FILES:
            return


def survey_project(root: Path) -> Survey:
    pyproject = root / "pyproject.toml"
    if not pyproject.is_file() and not (root / "setup.py").is_file():
        raise UsageError(
            f"{root} has no pyproject.toml or setup.py", "Run `wheelyard init` in the folder of the package."
        )
    return Survey(
        root=root,
        pyproject=read_toml(pyproject) if pyproject.is_file() else {},
        setup=read_setup_script(read_text(root / "setup.py")),
        setup_cfg=read_ini(root / "setup.cfg"),
        files=tuple(_walk(root)),
    )
