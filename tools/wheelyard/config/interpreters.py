"""The Pythons that wheelyard builds for, as values. Settings spell one as `3.11`, and targets as `py311`."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

_VERSION = re.compile(r"([0-9]{1,3})\.([0-9]{1,3})")
_NAME = re.compile(r"py(3)([0-9]{1,9})")


@dataclass(frozen=True, order=True)
class Interpreter:
    major: int
    minor: int

    @classmethod
    def from_version(cls, version: str) -> Interpreter:
        """Raises ValueError."""
        found = _VERSION.fullmatch(version)
        if not found:
            raise ValueError(f"`{version}` is not a Python version")
        return cls(int(found[1]), int(found[2]))

    @classmethod
    def from_name(cls, name: str) -> Interpreter | None:
        """None if `name` is not of the form `py311`."""
        found = _NAME.fullmatch(name)
        if not found:
            return None
        return cls(int(found[1]), int(found[2]))

    @property
    def version(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def name(self) -> str:
        return f"py{self.major}{self.minor}"

    @property
    def conda_specs(self) -> tuple[str, ...]:
        # From 3.13 there is also a free-threaded build, which has another ABI.
        return (f"python={self.version}", f"python_abi {self.version}.* *_cp{self.major}{self.minor}")


INTERPRETERS = tuple(Interpreter(3, minor) for minor in range(10, 15))


def default_interpreter() -> Interpreter:
    """The running one if it is supported, and otherwise the newest."""
    running = Interpreter(sys.version_info.major, sys.version_info.minor)
    if running in INTERPRETERS:
        return running
    return INTERPRETERS[-1]
