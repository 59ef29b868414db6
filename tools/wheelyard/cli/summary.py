"""How a run ends on the screen: each failure with the way to reproduce it, then what was proven."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from wheelyard.base.files import short_path
from wheelyard.base.text import escape_controls, plain_log
from wheelyard.cli.tables import print_table
from wheelyard.config.units import format_size
from wheelyard.github import actions
from wheelyard.report.claims import claim_remarks, claims_table
from wheelyard.results.report import StepResult, TargetResult
from wheelyard.run.job import RunResult
from wheelyard.run.recorder import Failure
from wheelyard.run.services import Request

_TAIL_LINES = 40
_LINE_CHARACTERS = 400
_BOLD_RED = "\x1b[1;31m{}\x1b[0m"


def print_failure(failure: Failure, step: StepResult | None) -> None:
    """Print a failure. `step` is its entry in the report, if there is one."""
    output = plain_log(failure.tail).splitlines()
    lines = [f"  | {line[:_LINE_CHARACTERS]}" for line in output[-_TAIL_LINES:]]
    lines.append(f"error: {failure.error.cause}")
    if failure.error.remedy:
        lines.append(failure.error.remedy)
    if failure.log:
        lines.append(f"log: {short_path(failure.log)}")
    if step:
        lines.append(f"reproduce: {step.reproduce}")
    print(f"\n{failure.target} failed at the {failure.step} step", file=sys.stderr)
    if step and step.cause:
        cause = escape_controls(f"cause: {step.cause}", keep="\t\n")
        is_coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        print(_BOLD_RED.format(cause) if is_coloured else cause, file=sys.stderr)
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


def print_claims(targets: Sequence[TargetResult]) -> None:
    names, rows = claims_table(targets)
    print_table(("target", *names), rows)
    print()
    if remarks := claim_remarks(targets):
        print(*(escape_controls(actions.defuse(remark)) for remark in remarks), "", sep="\n")


def print_result(result: RunResult, request: Request) -> None:
    targets = result.report.targets
    steps = {(target.id, step.name): step for target in targets for step in target.steps}
    with actions.commands_stopped():
        for failure in result.failures:
            print_failure(failure, steps[failure.target, failure.step])
    made = "images" if request.last_step == "image" else "wheel"
    print()
    print_table(("target", "outcome", "time", made, "result"), [_row(target, request) for target in targets])
    print()
    if request.last_step != "image":
        print_claims(targets)
    if any(target.outcome == "not-device-tested" for target in targets):
        print(
            "not-device-tested: its libraries loaded and its other tests passed, but no GPU ran its kernels."
        )
    print(f"Report: {short_path(request.out / 'report.html')}")
