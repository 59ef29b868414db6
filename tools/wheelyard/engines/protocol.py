"""What the executor needs from a place that runs commands."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from wheelyard.engines.gpus import Gpu
from wheelyard.run.logs import StepLog
from wheelyard.toolchains.definitions import ImageRecipe
from wheelyard.toolchains.lockbook import LockedImage


class Cancelled(Exception):
    """The run is ending, so nothing more is started."""


@dataclass(frozen=True)
class Image:
    """A toolchain or a test environment that is ready to run commands."""

    tag: str
    prefixes: Mapping[str, str]  # the folder of each conda prefix, as a command sees it
    digests: Mapping[str, str]  # of each prefix's packages
    foundation: str  # a digest of all but the last layer: the same for every Python
    env: Mapping[str, str] = field(default_factory=dict)
    made: bool = False  # by this call, rather than found


@dataclass(frozen=True)
class Mount:
    host: Path
    inside: str  # where a container sees it; ask `Engine.locate`
    writable: bool = False


@dataclass(frozen=True)
class Command:
    image: Image
    argv: Sequence[str]
    folder: str  # as the command sees it
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    network: bool = False
    gpus: Sequence[Gpu] = ()
    timeout: float | None = None
    begun: threading.Event | None = None  # if given, the timeout counts from when it is set


@dataclass(frozen=True)
class Exit:
    code: int
    timed_out: bool = False
    out_of_memory: bool = False


class Output(Protocol):
    def write(self, data: bytes) -> None: ...


class Engine(Protocol):
    name: str

    def obstacle(self, recipe: ImageRecipe) -> str | None:
        """Why this engine cannot provide the image, if it cannot."""

    def prepare(self, image: LockedImage, log: StepLog) -> Image:
        """Find the image, or make it."""

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        """Send the image to where other machines look for it."""

    def locate(self, mount: Mount) -> str:
        """The path at which a command sees the mount."""

    def run(self, command: Command, log: Output) -> Exit:
        """Run to the end as the calling user, with no input, and leave nothing running."""

    def interact(self, command: Command) -> int:
        """Run on the caller's own terminal."""

    def close(self) -> None:
        """Stop all that still runs, from any thread. Later commands raise `Cancelled`."""
