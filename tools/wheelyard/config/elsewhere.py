"""The wheels that wheelyard leaves to cibuildwheel, by kind."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["macos", "windows", "musllinux", "pypy"]


@dataclass(frozen=True)
class Elsewhere:
    title: str
    wheels: re.Pattern[str]  # the names of its files
    skip: str  # the builds on its runner that are another kind's, or wheelyard's own


KINDS: dict[Kind, Elsewhere] = {
    "macos": Elsewhere("macOS", re.compile(r".*-macosx_[^-]*\.whl"), ""),
    "windows": Elsewhere("Windows", re.compile(r".*-win[^-]*\.whl"), ""),
    "musllinux": Elsewhere("musllinux", re.compile(r".*-musllinux_[^-]*\.whl"), "*-manylinux_*"),
    "pypy": Elsewhere(
        "PyPy on Linux", re.compile(r".*-pp\d+-[^-]*-manylinux[^-]*\.whl"), "[!p]* *-musllinux_*"
    ),
}
