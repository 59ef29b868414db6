"""How a run ends on the screen: each failure with the way to reproduce it, then what was proven."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

from wheelyard.base.text import escape_controls
from wheelyard.cli.tables import print_table
from wheelyard.config.units import format_size
from wheelyard.github import actions
from wheelyard.results.report import TargetResult
from wheelyard.run.account import Failure
from wheelyard.run.job import RunResult
from wheelyard.run.session import Request

_TAIL_LINES = 40
_LINE_CHARACTERS = 400
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")


def _short(path: Path) -> str:
    return os.path.relpath(path) if Path.cwd() in path.parents else str(path)


def _reproducer(failure: Failure, request: Request) -> str:
    command = failure.step if failure.step in ("image", "test") else "build"
    words = ["wheelyard", command, "--with", failure.target.selector, "--engine", failure.engine]
    if command == "test":
        if request.wheels_from:
            words += ["--from", _short(request.wheels_from.folder)]
        if request.shard.count > 1:
            words += ["--shard", str(request.shard)]
        if request.timings:
            words += ["--timings", str(request.timings)]
        if request.test_args:
            words += ["--", *request.test_args]
    return shlex.join(words)


def print_failure(failure: Failure, request: Request) -> None:
    output = _COLOURS.sub("", failure.tail).splitlines()
    lines = [f"\n{failure.target.id} failed at the {failure.step} step"]
    lines += [f"  | {line[:_LINE_CHARACTERS]}" for line in output[-_TAIL_LINES:]]
    lines.append(f"error: {failure.error.cause}")
    if failure.error.remedy:
        lines.append(failure.error.remedy)
    if failure.log:
        lines.append(f"log: {_short(failure.log)}")
    lines.append(f"reproduce: {_reproducer(failure, request)}")
    print(escape_controls("\n".join(lines), keep="\t\n"), file=sys.stderr, flush=True)


def _row(target: TargetResult, request: Request) -> tuple[str, ...]:
    if {step.status for step in target.steps} - {"skipped"} == {"cached"}:
        time = "cached"
    else:
        time = f"{sum(step.seconds for step in target.steps):.1f} s"
    made, result = "", []
    if request.last_step == "image":
        made = " ".join(target.images.values())
    elif target.wheel and target.audit:
        made = f"{Path(target.wheel).name} ({format_size(target.audit['size'])})"
        result.append(" ".join(target.audit["archs"]))
    result.append(target.detail.partition("\n")[0][:100])
    return target.id, target.outcome, time, made, "; ".join(filter(None, result))


def print_result(result: RunResult, request: Request) -> None:
    with actions.commands_stopped():
        for failure in result.failures:
            print_failure(failure, request)
    targets = result.report.targets
    made = "images" if request.last_step == "image" else "wheel"
    print()
    print_table(("target", "outcome", "time", made, "result"), [_row(target, request) for target in targets])
    print()
    if any(target.outcome == "not-device-tested" for target in targets):
        print(
            "not-device-tested: its libraries loaded and its other tests passed, but no GPU ran its kernels."
        )
    print(f"Report: {_short(request.out / 'report.html')}")
