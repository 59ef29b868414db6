"""Tells from a package's build files which compilers it needs, beyond those that every toolchain has."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

Language = Literal["fortran", "rust"]

_BUILD_FILES = ("pyproject.toml", "setup.py", "Makefile", "CMakeLists.txt", "meson.build")
_PARTS_OF_A_BUILD = ("*/CMakeLists.txt", "*/meson.build")
_SIGNS: dict[Language, re.Pattern[str]] = {
    "fortran": re.compile(
        r"""(project|enable_language|add_languages)\s*\([^()]*\bFortran[\s)'",]|\w\.f(90|95|03|08)\b""",
        re.IGNORECASE,
    ),
    "rust": re.compile(
        r"""["']maturin|setuptools[-_]rust|corrosion_import|\bcargo\W{1,5}build|project\([^()]*'rust'"""
    ),
}
_COMMENT = re.compile(r"(?m)^\s*#.*")


def find_languages(package: Path) -> tuple[Language, ...]:
    paths = [path for pattern in (*_BUILD_FILES, *_PARTS_OF_A_BUILD) for path in package.glob(pattern)]
    text = "\n".join(path.read_text(errors="replace") for path in paths if path.is_file())
    code = _COMMENT.sub("", text)
    return tuple(language for language, sign in _SIGNS.items() if sign.search(code))
