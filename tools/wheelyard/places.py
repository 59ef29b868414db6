"""Where wheelyard keeps things on this machine, and what kind of machine it is."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("WHEELYARD_CACHE_DIR"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_cache_path("wheelyard").resolve()


def definitions_folder() -> Path:
    """The repository's `docker/`, which the wheel carries inside the package."""
    package = Path(__file__).parent
    installed = package / "docker"
    return installed if installed.is_dir() else package.parent.parent / "docker"


def inside_folder() -> Path:
    return Path(__file__).parent / "inside"


def host_platform() -> str:
    """This machine in the form of a target's platform, such as `linux-x86_64`."""
    machine = platform.machine().lower()
    return f"{sys.platform}-{ {'amd64': 'x86_64', 'arm64': 'aarch64'}.get(machine, machine) }"
