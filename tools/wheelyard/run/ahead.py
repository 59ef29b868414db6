"""The containers to start early when a step turns out to have work. A wrong guess changes no result."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from wheelyard.errors import WheelyardError
from wheelyard.run.context import TargetRun
from wheelyard.run.steps import building, check, repair
from wheelyard.run.workspace import Workspace, new_workspace

_LIKELY = {"sdist": ("sdist", "wheel"), "wheel": ("repair", "test"), "test": ("test",)}
_STAGGER_SECONDS = 0.4  # so that the container that is needed first has the engine to itself


def _start(state: TargetRun, step: str, work: Workspace, delay: float) -> None:
    if step == "test":
        command = check.command(state, work)
    else:
        command = repair.command(state, work) if step == "repair" else building.command(state, work, step)
    work.stand_by(command, delay)


def start_likely(state: TargetRun, steps: Collection[str], busy: str) -> None:
    """`steps` are those of this run, and `busy` is the one that found no stored result."""
    likely = [step for step in _LIKELY.get(busy, ()) if step in steps and step not in state.ahead]
    for position, step in enumerate(likely):
        if image := state.prepared(state.target.test_image if step == "test" else state.target.build_image):
            with contextlib.suppress(WheelyardError, OSError):  # the step itself will meet it, and say so
                work = state.ahead[step] = state.leftovers.enter_context(new_workspace(state.run, image))
                _start(state, step, work, position * _STAGGER_SECONDS)
