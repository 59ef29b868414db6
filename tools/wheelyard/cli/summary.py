"""How a run ends on the screen: each failure with the way to reproduce it, then what was proven."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

from wheelyard.cli.tables import print_table, printable
from wheelyard.config.units import format_size
from wheelyard.report.github import commands_stopped
from wheelyard.report.model import TargetResult
from wheelyard.run.context import Request
from wheelyard.run.executor import Failure
from wheelyard.run.main_job import Ending

_TAIL_LINES = 40
_LINE_CHARACTERS = 400


def _short(path: Path) -> str:
    return os.path.relpath(path) if Path.cwd() in path.parents else str(path)


def _reproducer(failure: Failure, request: Request) -> str:
    command = {"image": "image", "test": "test"}.get(failure.step, "build")
    words = [
        "wheelyard",
        command,
        "--with",
        failure.target.target.selector,
        "--engine",
        failure.target.result.engine,
    ]
    if command == "test":
        words += ["--from", _short(request.wheels_from)] if request.wheels_from else []
        words += ["--shard", str(request.shard)] if request.shard.count > 1 else []
        words += ["--timings", str(request.timings)] if request.timings else []
        words += ["--", *request.test_args] if request.test_args else []
    return shlex.join(words)


def print_failure(failure: Failure, request: Request) -> None:
    lines = [f"\n{failure.target.target.id} failed at the {failure.step} step"]
    output = re.sub(r"\x1b\[[0-9;]*[mK]", "", failure.tail).splitlines()
    lines += [f"  | {line[:_LINE_CHARACTERS]}" for line in output[-_TAIL_LINES:]]
    lines += filter(None, (f"error: {failure.error.cause}", failure.error.remedy))
    lines += [f"log: {_short(failure.log)}"] if failure.log else []
    lines.append(f"reproduce: {_reproducer(failure, request)}")
    print(printable("\n".join(lines)), file=sys.stderr, flush=True)


def _row(target: TargetResult, request: Request) -> tuple[str, ...]:
    statuses = {step.status for step in target.steps} - {"skipped"}
    seconds = "cached" if statuses == {"cached"} else f"{sum(step.seconds for step in target.steps):.1f} s"
    made = " ".join(target.images.values()) if request.last_step == "image" else ""
    if target.wheel and target.audit:
        made = f"{Path(target.wheel).name} ({format_size(target.audit['size'])})"
    shown = [" ".join(target.audit["archs"]) if target.audit else "", target.detail.partition("\n")[0][:100]]
    return target.id, target.outcome, seconds, made, "; ".join(filter(None, shown))


def print_ending(ending: Ending, request: Request) -> None:
    with commands_stopped(os.environ):
        for failure in ending.failures:
            print_failure(failure, request)
    targets = ending.report.targets
    print()
    made = "images" if request.last_step == "image" else "wheel"
    print_table(("target", "outcome", "time", made, "shown"), [_row(target, request) for target in targets])
    print()
    if any(target.outcome == "not-device-tested" for target in targets):
        print(
            "not-device-tested: its libraries loaded and its other tests passed, but no GPU ran its kernels."
        )
    print(f"Report: {_short(request.out / 'report.html')}")
