"""The Pythons that wheelyard builds for, as values. Settings spell one as `3.11`, and targets as `py311`."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from wheelyard.base.platforms import LINUX_AARCH64, Platform

_VERSION = re.compile(r"([0-9]{1,3})\.([0-9]{1,3})(t?)")
_NAME = re.compile(r"py(3)([0-9]{1,9})(t?)")
_NOT_PACKAGED = (("3.15", LINUX_AARCH64),)


@dataclass(frozen=True, order=True)
class Interpreter:
    major: int
    minor: int
    free_threaded: bool = False  # built without the GIL, and so with an ABI of its own

    @classmethod
    def from_version(cls, version: str) -> Interpreter:
        """Return the interpreter for a version such as `3.12`. Raises ValueError."""
        found = _VERSION.fullmatch(version)
        if not found:
            raise ValueError(f"`{version}` is not a Python version")
        return cls(int(found[1]), int(found[2]), bool(found[3]))

    @classmethod
    def from_name(cls, name: str) -> Interpreter | None:
        """Return the interpreter for a name such as `py311` or `py314t`, or None for any other name."""
        found = _NAME.fullmatch(name)
        if not found:
            return None
        return cls(int(found[1]), int(found[2]), bool(found[3]))

    @property
    def language_version(self) -> str:
        """Return the version as markers and `requires-python` have it, where 3.14t is 3.14."""
        return f"{self.major}.{self.minor}"

    @property
    def version(self) -> str:
        return f"{self.language_version}t" if self.free_threaded else self.language_version

    @property
    def name(self) -> str:
        return f"py{self.version.replace('.', '')}"

    @property
    def abi(self) -> str:
        """Return the ABI tag of this interpreter's wheels."""
        return f"cp{self.version.replace('.', '')}"

    def exists_for(self, platform: Platform) -> bool:
        return (self.version, platform) not in _NOT_PACKAGED

    @property
    def conda_specs(self) -> tuple[str, ...]:
        return (f"python={self.language_version}", f"python_abi {self.language_version}.* *_{self.abi}")


# After a change, run `wheelyard lock --built-in`.
INTERPRETERS = tuple(
    map(Interpreter.from_version, ("3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"))
)


def default_interpreter() -> Interpreter:
    """Return the running Python if it is supported, and otherwise the newest.

    A free-threaded one must be asked for.
    """
    running = Interpreter(sys.version_info.major, sys.version_info.minor)
    if running in INTERPRETERS:
        return running
    return max(each for each in INTERPRETERS if not each.free_threaded)
