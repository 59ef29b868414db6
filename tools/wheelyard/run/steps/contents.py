"""The step that compares a wheel with its project's files. Like the audit, it only reads the wheel."""

from __future__ import annotations

from dataclasses import dataclass

from wheelyard.audit.contents.wheel import check_contents
from wheelyard.audit.waiving import apply_waivers
from wheelyard.base.text import abridged, count
from wheelyard.config.waivers import Waiver
from wheelyard.results.evidence import CheckFacts
from wheelyard.run.steps import code
from wheelyard.run.steps.files import File
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import Step


@dataclass(frozen=True, kw_only=True)
class ContentsInputs:
    wheel: File
    binaries: tuple[str, ...]
    absent: tuple[str, ...] = ()  # the project's files in the wheel's packages that the wheel lacks
    unshipped_licences: tuple[str, ...] = ()  # the project's licence files, if the wheel has none
    waivers: tuple[Waiver, ...]


def compare_contents(inputs: ContentsInputs) -> CheckFacts:
    findings = check_contents(inputs.wheel.path, set(inputs.binaries), inputs.absent)
    summary = "none of its files harms an installation"
    if inputs.absent:
        summary += f", and it does not need the {count(len(inputs.absent), 'source file')} that it leaves out"
    notes = []
    if inputs.unshipped_licences:
        notes.append(
            f"it has no licence file, although the project has {abridged(inputs.unshipped_licences)}"
        )
    return CheckFacts(summary, apply_waivers(findings, inputs.waivers), tuple(notes))


def _compare(inputs: ContentsInputs, sandbox: StepSandbox) -> CheckFacts:
    if inputs.absent:
        sandbox.log.line(f"files of its packages that the wheel leaves out: {abridged(inputs.absent, 200)}")
    return compare_contents(inputs)


CONTENTS = Step(
    name="contents",
    remote_cache="for proofs",
    produce=_compare,
    result_type=CheckFacts,
    code=code.CONTENTS,
    failure=CheckFacts.as_error,
)
