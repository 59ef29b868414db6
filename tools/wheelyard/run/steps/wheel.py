from __future__ import annotations

from pathlib import Path

from wheelyard.run import sdists
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.steps.building import Builder, with_builder
from wheelyard.run.store import Entry, Product
from wheelyard.run.workspace import Workspace, workspace


def unpack_sdist(state: TargetRun, work: Workspace) -> str:
    """Gives the package's folder, relative to the working folder."""
    sdist = state.entries["sdist"]
    sdists.unpack(sdist.folder / sdist.only(".tar.gz"), work.host / "src")
    return "src"


def _obtain(state: TargetRun, builder: Builder) -> Entry:
    def produce(folder: Path) -> Product:
        with workspace(state, "wheel", builder.image) as work:
            builder.build(work, unpack_sdist(state, work), state.width)
            work.collect(folder)
        return Product()

    state.result.build_requirements = builder.environment.packages
    sdist = state.entries["sdist"]
    inputs = {"sdist": sdist.files[sdist.only(".tar.gz")], **builder.inputs()}
    return state.obtain(Key("wheel", inputs), produce)


def build_wheel(state: TargetRun, log: StepLog) -> Done:
    if state.follows:
        state.follows.compiled.wait()
    try:
        return Done.of(with_builder(state, "wheel", log, lambda builder: _obtain(state, builder)))
    finally:
        state.compiled.set()
