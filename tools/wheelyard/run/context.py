"""What the steps of a run share, and what one target's steps hand to each other."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from wheelyard.config.model import Settings
from wheelyard.engines.downloads import Downloads
from wheelyard.engines.gpus import Gpu, find_gpus
from wheelyard.engines.protocol import Engine, Image
from wheelyard.files import copy_atomically
from wheelyard.plan.targets import Target
from wheelyard.report.model import TargetResult
from wheelyard.run.cache import Cache
from wheelyard.run.digests import Digests
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.package import Package, read_package
from wheelyard.run.slots import Slots
from wheelyard.run.sources import Sources
from wheelyard.run.store import Entry, Objection, Producer, Product, Store
from wheelyard.testing.job import Shard
from wheelyard.testing.results import SuiteResult
from wheelyard.toolchains.definitions import ImageRecipe
from wheelyard.toolchains.lockbook import LockBook

if TYPE_CHECKING:
    from wheelyard.run.workspace import Workspace


@dataclass(frozen=True)
class Request:
    """What the command line asked for, beyond the settings."""

    last_step: str
    out: Path
    shard: Shard = field(default_factory=Shard)
    timings: Path | None = None
    test_args: tuple[str, ...] = ()
    wheels_from: Path | None = None
    push: bool = False


@dataclass(frozen=True)
class Run:
    root: Path
    settings: Settings
    request: Request
    cache: Cache
    scratch: Path
    engine: Engine
    store: Store
    digests: Digests
    sources: Sources
    locks: LockBook
    downloads: Downloads
    slots: Slots
    chores: ThreadPoolExecutor  # for tidying up, which no step need wait for
    day: str  # YYYYMMDD, read once, so that all nightly wheels of a run agree
    notify: Callable[[str], None]


@dataclass(frozen=True)
class Done:
    status: Literal["passed", "cached", "skipped"]
    detail: str = ""

    @classmethod
    def of(cls, entry: Entry) -> Done:
        return cls("cached") if entry.reason is None else cls("passed", entry.reason)


@dataclass
class TargetRun:
    run: Run
    target: Target
    result: TargetResult
    width: int = 1  # the jobs that its build may use
    follows: TargetRun | None = None  # builds first, so that its objects serve this target too
    compiled: threading.Event = field(default_factory=threading.Event)
    entries: dict[str, Entry] = field(default_factory=dict)  # by step
    wheel: Path | None = None
    suite: SuiteResult | None = None
    on_miss: Callable[[str], None] = lambda step: None  # told of each step that has work to do
    ahead: dict[str, Workspace] = field(default_factory=dict)  # by step, with its program waiting
    leftovers: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # closed at its end
    _images: list[tuple[ImageRecipe, Image]] = field(default_factory=list)

    @property
    def settings(self) -> Settings:
        return self.target.settings

    @property
    def out(self) -> Path:
        return self.run.request.out / self.target.id

    @property
    def package_folder(self) -> Path:
        return self.run.root / self.settings.package

    @functools.cached_property
    def package(self) -> Package:
        return read_package(self.package_folder)

    @functools.cached_property
    def gpus(self) -> list[Gpu]:
        vendor = self.target.toolchain.vendor
        return find_gpus(vendor) if vendor else []

    def prepared(self, recipe: ImageRecipe) -> Image | None:
        return next((image for known, image in self._images if known == recipe), None)

    def image(self, recipe: ImageRecipe, log: StepLog) -> Image:
        if image := self.prepared(recipe):
            return image
        image = self.run.engine.prepare(self.run.locks.lock(recipe), log)
        self._images.append((recipe, image))
        return image

    def obtain(self, key: Key, produce: Producer, objection: Objection | None = None) -> Entry:
        def make(folder: Path) -> Product:
            self.on_miss(key.step)
            return produce(folder)

        entry = self.run.store.obtain(key, f"{self.run.root}:{self.target.id}", make, objection)
        self.entries[key.step] = entry
        return entry

    def deliver(self, source: Path, digest: str, name: str) -> str:
        """Put a file in this target's output folder, and give its path as the report spells it."""
        path = self.out / name
        if not (path.is_file() and self.run.digests.of(path) == digest):
            copy_atomically(source, path)
        return f"{self.target.id}/{name}"
