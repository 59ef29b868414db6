"""The step that compiles and imports a wheel with the oldest Python that may install it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import apply_waivers
from wheelyard.inside.messages.floor_job import OldestPythonJob, OldestPythonResult
from wheelyard.results.evidence import CheckFacts
from wheelyard.run.steps import code
from wheelyard.run.steps.imports import ImportInputs, import_job, run_program
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import Step

_REMEDY = "Make the code work there, or raise `requires-python`."


@dataclass(frozen=True, kw_only=True)
class OldestPythonInputs(ImportInputs):
    version: str
    why_not_imported: str  # empty if `environment` has the wheel's requirements for that Python


def _findings(inputs: OldestPythonInputs, result: OldestPythonResult) -> Iterator[Finding]:
    python = f"Python {inputs.version}, which the wheel admits"
    for path, error in result.syntax_errors.items():
        yield Finding("portable", path, f"it does not compile on {python}: {error}", _REMEDY)
    for attempt in result.attempts:
        is_excused = attempt.dependency or attempt.is_optional or attempt.path in result.syntax_errors
        if attempt.error and not is_excused:
            message = f"the {attempt.kind} {attempt.subject} fails on {python}: {attempt.error[:1000]}"
            yield Finding("portable", attempt.path, message, _REMEDY)


def _try_oldest(inputs: OldestPythonInputs, sandbox: StepSandbox) -> CheckFacts:
    sandbox.log.status(f"trying the wheel on Python {inputs.version}")
    job = OldestPythonJob(dataclasses.asdict(import_job(inputs, sandbox)), not inputs.why_not_imported)
    result = run_program("oldest_python.run", job, OldestPythonResult, "portable", sandbox)
    checked = apply_waivers(_findings(inputs, result), inputs.waivers)
    why_not = inputs.why_not_imported
    if broken := [each.dependency for each in result.attempts if each.error and each.dependency]:
        why_not = f"its requirement `{broken[0]}` fails there"
    if why_not:
        note = f"it was not imported on Python {inputs.version}, since {why_not}"
        return CheckFacts(f"it compiles on Python {inputs.version}", checked, (note,))
    return CheckFacts(f"it compiles and imports on Python {inputs.version}", checked)


OLDEST_PYTHON = Step(
    name="oldest-python",
    remote_cache="for proofs",
    produce=_try_oldest,
    result_type=CheckFacts,
    code=code.OLDEST_PYTHON,
    failure=CheckFacts.as_error,
)
