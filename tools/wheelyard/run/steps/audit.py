"""The audit step. It only reads the wheel and runs nothing of it, so it needs no image."""

from __future__ import annotations

from dataclasses import dataclass

from wheelyard.audit.model import WheelAudit
from wheelyard.audit.policy import Policy
from wheelyard.audit.render import describe
from wheelyard.audit.wheel import audit_wheel
from wheelyard.base.errors import WheelyardError
from wheelyard.run.steps.files import File
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import Step


@dataclass(frozen=True, kw_only=True)
class AuditInputs:
    wheel: File
    policy: Policy


def _audit(inputs: AuditInputs, sandbox: StepSandbox) -> WheelAudit:
    audit = audit_wheel(inputs.wheel.path, inputs.policy)
    sandbox.log.line(describe(audit))
    return audit


def _first_finding(audit: WheelAudit) -> WheelyardError | None:
    if not audit.findings:
        return None
    first, *others = audit.findings
    cause = f"{first.path}: {first.message}"
    if others:
        cause += f" (and {len(others)} more findings)"
    return WheelyardError(cause, first.remedy)


AUDIT = Step(name="audit", produce=_audit, result_type=WheelAudit, code=("audit",), failure=_first_finding)
