"""Progress while a run works: a live line for each target on a terminal, plain lines anywhere else."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from wheelyard.cli.tables import printable
from wheelyard.report.model import StepResult, TargetResult

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

# A run with nothing to do is over by then, and never pays for importing rich.
_LIVE_AFTER_SECONDS = 0.6


class PlainProgress:
    def __init__(self, targets: Sequence[str], stream: TextIO | None = None) -> None:
        self._stream = stream
        self._width = max(map(len, targets))
        self._printing = threading.Lock()

    def _print(self, line: str) -> None:
        with self._printing, contextlib.suppress(BrokenPipeError):
            print(printable(line.rstrip()), file=self._stream, flush=True)

    def note(self, text: str) -> None:
        self._print(text)

    def doing(self, target: str, step: str, status: str) -> None:
        if status:
            self._print(f"{target:{self._width}}  {step:6}  {status} ...")

    def step_ended(self, target: TargetResult, step: StepResult, log: Path | None) -> None:
        seconds = f" in {step.seconds:.1f} s" if step.status in ("passed", "failed") else ""
        detail = f" ({step.detail})" if step.detail and step.status != "failed" else ""
        self._print(f"{target.id:{self._width}}  {step.name:6}  {step.status}{seconds}{detail}")

    def close(self) -> None:
        pass


class LiveProgress(PlainProgress):
    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__(targets)
        self._active: dict[str, tuple[str, str, float]] = {}
        self._live: Live | None = None
        self._timer = threading.Timer(_LIVE_AFTER_SECONDS, self._start)
        self._timer.start()

    def _start(self) -> None:
        from rich.live import Live

        with self._printing:
            self._live = Live(get_renderable=self._table, transient=True, refresh_per_second=8)
            self._live.start()

    def _table(self) -> Table:
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2))
        for target, (step, status, started) in sorted(self._active.copy().items()):
            spinner = Spinner("dots")
            spinner.start_time = 0.0
            elapsed = Text(f"{time.monotonic() - started:.0f} s", "dim")
            table.add_row(spinner, Text(target, "bold"), Text(step, "cyan"), elapsed, Text(printable(status)))
        return table

    def doing(self, target: str, step: str, status: str) -> None:
        started = self._active[target][2] if status else time.monotonic()
        self._active[target] = (step, status or "waiting", started)

    def step_ended(self, target: TargetResult, step: StepResult, log: Path | None) -> None:
        del self._active[target.id]
        if step.status != "cached":
            super().step_ended(target, step, log)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._live:
            self._live.stop()


@contextlib.contextmanager
def open_progress(targets: Sequence[str]) -> Iterator[PlainProgress]:
    live = sys.stdout.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
    with contextlib.closing((LiveProgress if live else PlainProgress)(targets)) as progress:
        yield progress
