"""A platform as a value. Settings and stored files spell one as `linux-x86_64`."""

from __future__ import annotations

import platform
import sys
from dataclasses import dataclass

_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True, order=True)
class Platform:
    system: str  # as `sys.platform` has it
    machine: str  # as wheels' tags have it

    @property
    def architecture(self) -> str:
        """Return the machine's name as Debian and container images spell it."""
        return {"x86_64": "amd64", "aarch64": "arm64"}.get(self.machine, self.machine)

    @property
    def for_containers(self) -> str:
        """Return the platform as a container engine spells it, such as `linux/amd64`."""
        return f"{self.system}/{self.architecture}"

    @classmethod
    def of_machine(cls, system: str, machine: str) -> Platform:
        """Return the platform whose machine has any of its usual names, such as `arm64` or `aarch64`."""
        return cls(system, _MACHINE_ALIASES.get(machine.lower(), machine.lower()))

    def __str__(self) -> str:
        return f"{self.system}-{self.machine}"

    @classmethod
    def parse(cls, text: str) -> Platform:
        system, _, machine = text.partition("-")
        return cls(system, machine)

    @property
    def is_windows(self) -> bool:
        return self.system == "win32"


LINUX_X86_64 = Platform("linux", "x86_64")
LINUX_AARCH64 = Platform("linux", "aarch64")
MACOS_X86_64 = Platform("darwin", "x86_64")
MACOS_AARCH64 = Platform("darwin", "aarch64")
TARGET_PLATFORMS = (LINUX_X86_64, LINUX_AARCH64)


def host_platform() -> Platform:
    return Platform.of_machine(sys.platform, platform.machine())
