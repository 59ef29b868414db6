"""Runs each target's steps in order, the targets side by side, and records what happened."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from wheelyard import errors
from wheelyard.engines.protocol import Cancelled
from wheelyard.report.model import StepResult, TargetResult
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.logs import Redactor, StepLog

Step = Callable[[TargetRun, StepLog], Done]
_GRACE_SECONDS = 1.5


@dataclass(frozen=True)
class Failure:
    target: TargetRun
    step: str
    error: errors.WheelyardError
    log: Path | None
    tail: str


class Observer(Protocol):
    def note(self, text: str) -> None: ...

    def doing(self, target: str, step: str, status: str) -> None: ...

    def step_ended(self, target: TargetResult, step: StepResult, log: Path | None) -> None: ...


@dataclass
class Executor:
    steps: Mapping[str, Step]
    observer: Observer
    redact: Redactor
    failures: list[Failure] = field(default_factory=list)
    interrupted: bool = False

    def execute(self, states: Sequence[TargetRun]) -> None:
        ended: queue.SimpleQueue[str] = queue.SimpleQueue()
        running = {state.target.id: state for state in states}

        def wait_until(deadline: float) -> None:
            while running and time.monotonic() < deadline:
                # A signal that lands on another thread does not wake this one, so it looks up by itself.
                with contextlib.suppress(queue.Empty):
                    del running[ended.get(timeout=0.1)]

        try:
            for state in states:
                threading.Thread(target=self._run_target, args=(state, ended), daemon=True).start()
            wait_until(math.inf)
        except KeyboardInterrupt:
            self.interrupted = True
            states[0].run.engine.close()
            # A thread in a download cannot be stopped, and is not worth waiting for.
            wait_until(time.monotonic() + _GRACE_SECONDS)
            for state in running.values():
                state.result.outcome, state.result.detail = "failed", "interrupted"

    def _run_target(self, state: TargetRun, ended: queue.SimpleQueue[str]) -> None:
        try:
            stopped = False
            for name, step in self.steps.items():
                if stopped:
                    state.result.steps.append(StepResult(name=name, status="skipped"))
                else:
                    stopped = not self._run_step(state, name, step)
        except BaseException:
            state.result.outcome = "failed"  # or a target that broke off would stand as `built`
            raise
        finally:
            state.compiled.set()
            state.leftovers.close()
            ended.put(state.target.id)

    def _run_step(self, state: TargetRun, name: str, step: Step) -> bool:
        target, path = state.result, state.out / "logs" / f"{name}.log"
        log = StepLog(path, self.redact, lambda status: self.observer.doing(target.id, name, status))
        result = StepResult(name=name, status="failed", started=round(time.time(), 3))
        self.observer.doing(target.id, name, "")
        try:
            done = self._attempt(state, step, log)
            result.status, result.detail = done.status, done.detail
        except Cancelled:
            target.outcome = "failed"
            target.detail = result.detail = "interrupted"
        except errors.WheelyardError as error:
            error.cause = self.redact.text(error.cause)
            target.outcome = "blocked" if isinstance(error, errors.UnusableEnvironment) else "failed"
            target.detail = result.detail = error.cause
            self.failures.append(Failure(state, name, error, None if log.is_empty else path, log.tail()))
        result.seconds = round(time.time() - result.started, 3)
        result.log = None if log.is_empty else f"{target.id}/logs/{name}.log"
        target.steps.append(result)
        self.observer.step_ended(target, result, None if log.is_empty else path)
        return result.status != "failed"

    def _attempt(self, state: TargetRun, step: Step, log: StepLog) -> Done:
        try:
            try:
                if self.interrupted:
                    raise Cancelled
                return step(state, log)
            finally:
                log.close()
        except Exception as error:
            if self.interrupted or isinstance(error, Cancelled):
                raise Cancelled from error
            if isinstance(error, errors.WheelyardError):
                raise
            if isinstance(error, OSError):
                raise errors.from_os_error(error) from error
            # A fault of wheelyard's own must still fail its target, and only that one.
            raise errors.WheelyardError(
                f"wheelyard itself failed: {error!r}", f"Please report this:\n{traceback.format_exc()}"
            ) from error
