"""`wheelyard shell`: a step's own environment, with a shell in place of its command."""

from __future__ import annotations

import contextlib
import dataclasses
import os

from wheelyard.config.load import Project
from wheelyard.engines.downloads import read_downloads
from wheelyard.engines.protocol import Command
from wheelyard.errors import UnusableEnvironment
from wheelyard.files import prepare_output_folder
from wheelyard.plan.targets import Target
from wheelyard.run import main_job
from wheelyard.run.context import Request, TargetRun
from wheelyard.run.executor import Executor, Failure, Observer
from wheelyard.run.logs import StepLog
from wheelyard.run.session import open_run
from wheelyard.run.steps import building, check, image, sdist, wheel
from wheelyard.run.workspace import new_workspace

# Each environment, and the step whose result it needs.
ENVIRONMENTS = {"sdist": "image", "build": "sdist", "test": "repair"}


def _interact(state: TargetRun, command: Command) -> int:
    terminal = {"TERM": os.environ.get("TERM", "xterm"), "PS1": f"[{state.target.id}] \\w $ "}
    return state.run.engine.interact(dataclasses.replace(command, env={**command.env, **terminal}))


def _open(state: TargetRun, environment: str, argv: list[str], log: StepLog) -> int:
    run = state.run
    if environment == "test":
        tester = check.Tester(state, log)
        tester.environment.verify()
        with new_workspace(run, tester.image) as work:
            tester.assign(work, shell=argv)
            return _interact(state, check.command(state, work))
    kind = "sdist" if environment == "sdist" else "wheel"
    builder = building.known_builder(state, kind, log)
    builder.environment.verify()
    with new_workspace(run, builder.image) as work:
        package = (
            sdist.copy_sources(state, work) if environment == "sdist" else wheel.unpack_sdist(state, work)
        )
        builder.assign(work, package, run.slots.count, shell=argv)
        return _interact(state, building.command(state, work, kind))


def open_shell(
    project: Project, target: Target, request: Request, environment: str, argv: list[str], observer: Observer
) -> int | Failure:
    """The shell's exit code, or the failure of a step that had to come first."""
    downloads = read_downloads()
    redact = main_job.redactor([target], downloads)
    prepare_output_folder(request.out)
    with open_run(project, [target], request, downloads, observer.note) as run:
        state = main_job.new_state(run, target)
        if obstacle := image.obstacle(state):
            raise UnusableEnvironment(f"{target.id} cannot run here: {obstacle}", "Choose another --engine.")
        executor = Executor(main_job.steps_until(ENVIRONMENTS[environment]), observer, redact)
        executor.execute([state])
        if executor.interrupted:
            raise KeyboardInterrupt
        if executor.failures:
            return executor.failures[0]
        with contextlib.closing(StepLog(state.out / "logs/shell.log", redact)) as log:
            return _open(state, environment, argv or ["bash", "--norc"], log)
