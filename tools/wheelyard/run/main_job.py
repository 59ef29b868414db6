"""A whole run, top to bottom: config, resolve, plan, run, report."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard import __version__, errors
from wheelyard.config.load import Project
from wheelyard.engines.downloads import Downloads, read_downloads
from wheelyard.files import prepare_output_folder, remove_tree
from wheelyard.plan.targets import STEPS, Target
from wheelyard.report import model
from wheelyard.report.model import Report, Source, StepResult, TargetResult
from wheelyard.report.write import write_outputs
from wheelyard.run import ahead
from wheelyard.run.context import Request, Run, TargetRun
from wheelyard.run.executor import Executor, Failure, Observer, Step
from wheelyard.run.logs import Redactor
from wheelyard.run.package import read_package
from wheelyard.run.session import open_run
from wheelyard.run.steps import adopt, audit, check, image, repair, sdist, wheel

_STEPS: dict[str, Step] = dict(
    zip(
        STEPS,
        (
            image.prepare_images,
            sdist.build_sdist,
            wheel.build_wheel,
            repair.repair_wheel,
            audit.audit,
            check.run_tests,
        ),
        strict=True,
    )
)
_LEAST_WIDTH = 4


@dataclass(frozen=True)
class Ending:
    report: Report
    failures: Sequence[Failure]
    exit_code: int


class RunLog:
    """`run.log`: the resolved settings, then each step with its output. It passes all on to `observer`."""

    def __init__(self, path: Path, redact: Redactor, observer: Observer) -> None:
        self._path, self._redact, self._observer = path, redact, observer
        self._writing = threading.Lock()
        self.notes: list[str] = []

    def start(self, targets: Sequence[Target]) -> None:
        lines = [f"wheelyard {__version__}"]
        for target in targets:
            lines.append(f"\n== settings of {target.id}")
            lines += (f"{key} = {json.dumps(value)}  # {origin}" for key, value, origin in target.entries())
        self._path.write_text(self._redact.text("\n".join(lines)) + "\n")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._append(text, None)
            self._observer.note(text)

    def doing(self, target: str, step: str, status: str) -> None:
        self._observer.doing(target, step, status)

    def step_ended(self, target: TargetResult, step: StepResult, log: Path | None) -> None:
        self._append(f"== {target.id} {step.name}: {step.status} in {step.seconds:.1f} s. {step.detail}", log)
        self._observer.step_ended(target, step, log)

    def _append(self, heading: str, log: Path | None) -> None:
        # If the disk is full, the step that noticed says so.
        with self._writing, contextlib.suppress(OSError), self._path.open("ab") as stream:
            stream.write(f"\n{heading.rstrip()}\n".encode(errors="backslashreplace"))
            if log:
                with log.open("rb") as output:
                    shutil.copyfileobj(output, stream)


def redactor(targets: Sequence[Target], downloads: Downloads) -> Redactor:
    for settings in (target.settings for target in targets):
        downloads.redactions |= {os.environ.get(name, ""): "<secret>" for name in settings.secrets}
        for url in filter(None, (settings.index, settings.ccache.remote)):
            downloads.redactions |= dict.fromkeys(re.findall(r"//([^/]*)@", url), "<secret>")
    return Redactor(downloads.redactions)


def new_state(run: Run, target: Target) -> TargetRun:
    result = TargetResult(
        id=target.id,
        outcome="built",
        python=target.python,
        variant=target.variant,
        platform=target.platform,
        vendor=target.toolchain.vendor,
        toolkit=target.toolchain.release,
        archs=[arch.name for arch in target.archs],
        profiles=list(target.profiles),
        engine=run.engine.name,
    )
    return TargetRun(run, target, result)


def steps_until(last: str) -> dict[str, Step]:
    return {name: _STEPS[name] for name in STEPS[: STEPS.index(last) + 1]}


def _steps(request: Request, earlier: Report | None) -> dict[str, Step]:
    steps = steps_until(request.last_step)
    if not (earlier and (folder := request.wheels_from)):
        return steps
    return {
        "wheel": lambda state, _: adopt.adopt_wheel(state, earlier, folder),
        "image": steps["image"],
        "test": steps["test"],
    }


def _admit(run: Run, targets: Sequence[Target]) -> tuple[list[TargetRun], list[TargetRun]]:
    """All the targets to report, and those of them that can run here."""
    states, runnable = [], []
    for state in (new_state(run, target) for target in targets):
        if obstacle := image.obstacle(state):
            state.result.outcome, state.result.detail = "blocked", obstacle
        else:
            runnable.append(state)
        states.append(state)
    if runnable:  # with nothing left to run, leaving out would be a green run that did nothing
        for state in [each for each in states if each.result.outcome == "blocked" and not each.target.named]:
            run.notify(f"Leaving out {state.target.variant}: {state.result.detail}.")
            states.remove(state)
    return states, runnable


def _share_jobs(states: Sequence[TargetRun], jobs: int) -> None:
    """A variant's first Python builds ahead of its others, which then find its device code in the cache."""
    leaders: dict[tuple[str, ...], TargetRun] = {}
    for state in states:
        leader = leaders.setdefault((state.target.variant, *state.target.axes.values()), state)
        if leader is not state and state.settings.ccache.enabled:
            state.follows = leader
    counts = Counter(state.follows is None for state in states)
    for state in states:
        state.width = (
            max(_LEAST_WIDTH, jobs // counts[True])
            if state.follows is None
            else max(1, jobs // counts[False])
        )


def _clear_earlier_run(out: Path, targets: Sequence[Target]) -> None:
    prepare_output_folder(out)
    (out / model.FILE_NAME).unlink(missing_ok=True)  # a run that is killed must not look like the last one
    for target in targets:
        for name in ("logs", "tests"):
            remove_tree(out / target.id / name)


def _remove_stale_files(state: TargetRun) -> None:
    result = state.result
    current = {result.wheel, *(file.path for file in (result.sdist, *result.artifacts) if file)}
    for path in (*state.out.glob("*.whl"), *state.out.glob("*.tar.gz"), *state.out.glob("artifacts/**/*")):
        if path.is_file() and path.relative_to(state.out.parent).as_posix() not in current:
            path.unlink(missing_ok=True)


def _exit_code(executor: Executor, states: Sequence[TargetRun]) -> int:
    if executor.interrupted:
        return errors.EXIT_INTERRUPTED
    codes = {failure.error.exit_code for failure in executor.failures}
    codes |= {errors.EXIT_ENVIRONMENT for state in states if state.result.outcome == "blocked"}
    codes |= {errors.EXIT_FAILED for state in states if state.result.outcome == "failed" and not codes}
    return min(codes, default=errors.EXIT_OK)


def run_targets(project: Project, targets: Sequence[Target], request: Request, observer: Observer) -> Ending:
    earlier = model.read_report(request.wheels_from) if request.wheels_from else None
    if not earlier and request.last_step != "image":
        for folder in {project.root / target.settings.package for target in targets}:
            read_package(folder)  # refuse a folder with no package before any image is made
    downloads = read_downloads()
    redact = redactor(targets, downloads)
    _clear_earlier_run(request.out, targets)
    log = RunLog(request.out / "run.log", redact, observer)
    log.start(targets)
    executor = Executor(_steps(request, earlier), log, redact)

    with open_run(project, targets, request, downloads, log.note) as run:
        states, runnable = _admit(run, targets)
        _share_jobs(runnable, run.slots.count)
        for state in runnable if len(runnable) < run.slots.count else ():  # only with a core to spare
            state.on_miss = functools.partial(ahead.start_likely, state, executor.steps)
        executor.execute(runnable)
        for state in states if request.last_step != "image" and not earlier else ():
            _remove_stale_files(state)

    exit_code = _exit_code(executor, states)
    report = Report(
        ok=exit_code == errors.EXIT_OK,
        wheelyard=__version__,
        source=earlier.source if earlier else Source(commit=run.sources.commit, dirty=run.sources.dirty),
        notes=log.notes,
        targets=[state.result for state in states],
        tests=[test for state in states if state.suite for test in state.suite.tests],
    )
    write_outputs(report, request.out, {s.target.id: s.suite for s in states if s.suite}, request.timings)
    return Ending(report, executor.failures, exit_code)
