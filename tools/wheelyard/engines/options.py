"""What an engine is told about the run, and the choice between engines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wheelyard.engines.docker import DockerEngine
from wheelyard.engines.downloads import Downloads
from wheelyard.engines.protocol import Engine
from wheelyard.errors import UnusableEnvironment
from wheelyard.run.slots import Slots


@dataclass(frozen=True)
class EngineOptions:
    cache: Path
    plain_cache: Path  # for programs that cannot live under a path with spaces
    scratch: Path  # removed when the run ends
    downloads: Downloads
    slots: Slots
    notify: Callable[[str], None]
    pull: bool = True
    registry: str | None = None
    offline: bool = False


def open_engine(choice: str, options: EngineOptions) -> Engine:
    why = "as asked"
    if choice != "host":
        try:
            return DockerEngine(options)
        except UnusableEnvironment as error:
            if choice == "docker":
                raise
            why = f"since {error.cause}"
    from wheelyard.engines.host import HostEngine

    options.notify(
        f"Using the host engine, {why}: the same locked toolchains, in folders and not containers."
    )
    return HostEngine(options)
