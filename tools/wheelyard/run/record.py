"""Turns what a target's steps gave into evidence, and into the target's entry in the report."""

from __future__ import annotations

import msgspec

from wheelyard.audit.model import WheelAudit
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.plan.targets import Target
from wheelyard.results.report import BUILD_FIELDS, Artifact, TargetResult
from wheelyard.results.suite import COMMAND_PASSED, SuiteResult
from wheelyard.results.verdict import Evidence, TestEvidence, decide
from wheelyard.run.adopt import AdoptedWheel
from wheelyard.run.executor import Executor
from wheelyard.run.session import Request
from wheelyard.run.steps.build import BuiltWheel, Sdist
from wheelyard.run.steps.files import File
from wheelyard.run.steps.repair import RepairedWheel
from wheelyard.run.steps.test import TestRun


def suite_of(executor: Executor) -> SuiteResult | None:
    run = executor.result_of(TestRun)
    return run.suite if run else None


def _was_built(executor: Executor, request: Request) -> bool:
    if request.last_step == "image":
        return all(step.status in ("passed", "cached") for step in executor.account.steps)
    if adopted := executor.result_of(AdoptedWheel):
        return adopted.built.passed_audit
    audit = executor.result_of(WheelAudit)
    return audit is not None and not audit.findings


def _test_evidence(run: TestRun | None, request: Request) -> TestEvidence | None:
    if run is None:
        return None
    if run.suite is None:
        return TestEvidence(COMMAND_PASSED, whole=not request.test_args, on_device=run.had_gpus)
    return TestEvidence(run.suite.summary, run.suite.whole and not request.test_args, run.suite.on_device)


def _evidence(target: Target, executor: Executor, request: Request, *, finished: bool) -> Evidence:
    faults, obstacles = [], []
    failure = executor.account.failure
    if failure and isinstance(failure.error, UnusableEnvironment):
        obstacles.append(failure.error.cause)
    elif failure:
        faults.append(failure.error.cause)
    elif not finished:
        faults.append("interrupted")
    return Evidence(
        gpu_variant=target.toolchain.vendor is not None,
        built=_was_built(executor, request),
        tests=_test_evidence(executor.result_of(TestRun), request),
        faults=tuple(faults),
        obstacles=tuple(obstacles),
    )


def describe_target(target: Target, engine: str, evidence: Evidence) -> TargetResult:
    """Its entry in the report, as far as no step is needed for it."""
    verdict = decide(evidence)
    return TargetResult(
        id=str(target.id),
        outcome=verdict.outcome,
        detail=verdict.detail,
        python=target.python.version,
        variant=target.variant,
        platform=str(target.platform),
        vendor=target.toolchain.vendor,
        toolkit=target.toolchain.release,
        archs=[arch.name for arch in target.archs],
        profiles=list(target.profiles),
        engine=engine,
    )


def record_target(
    target: Target, engine: str, executor: Executor, request: Request, *, finished: bool
) -> TargetResult:
    """`finished` says whether its pipeline ran to the end."""

    def artifact(file: File) -> Artifact:
        return Artifact(path=f"{target.id}/{file.name}", sha256=file.sha256)

    result = describe_target(target, engine, _evidence(target, executor, request, finished=finished))
    result.steps = executor.account.steps
    result.images = {kind: image.tag for kind, image in executor.images.items()}
    if sdist := executor.result_of(Sdist):
        result.name, result.version, result.sdist = sdist.name, sdist.version, artifact(sdist.file)
    if built := executor.result_of(BuiltWheel):
        result.build_requirements = built.build_requirements
    if repaired := executor.result_of(RepairedWheel):
        result.wheel, result.sha256 = artifact(repaired.file).path, repaired.file.sha256
        result.artifacts = [artifact(file) for file in repaired.artifacts]
    if audit := executor.result_of(WheelAudit):
        result.audit = msgspec.to_builtins(audit)
    if adopted := executor.result_of(AdoptedWheel):
        for field in (*BUILD_FIELDS, "archs"):
            setattr(result, field, getattr(adopted.built, field))
        result.images = adopted.built.images | result.images
    return result
