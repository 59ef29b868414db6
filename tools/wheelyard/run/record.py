"""Turns what a target's steps gave into evidence, and into the target's entry in the report."""

from __future__ import annotations

import dataclasses
import shlex

import msgspec

from wheelyard.audit.model import WheelAudit
from wheelyard.audit.waiving import Checked
from wheelyard.base.files import short_path
from wheelyard.base.text import valid_unicode
from wheelyard.config.remote import HERE
from wheelyard.engines.diagnosis import CommandFailed
from wheelyard.plan import recipes
from wheelyard.plan.targets import Target
from wheelyard.project.paths import under
from wheelyard.report.causes import find_cause
from wheelyard.results.evidence import BuildFacts, Evidence, ImportFacts, Observed, SuiteScope
from wheelyard.results.report import BUILD_FIELDS, Artifact, StepResult, TargetResult
from wheelyard.results.suite import SuiteResult
from wheelyard.results.verdict import decide
from wheelyard.run.account import Failure
from wheelyard.run.adopt import AdoptedWheel
from wheelyard.run.executor import Executor
from wheelyard.run.session import Request, Session
from wheelyard.run.steps.build import BuiltWheel, Sdist
from wheelyard.run.steps.draft import Draft
from wheelyard.run.steps.files import File
from wheelyard.run.steps.repair import RepairedWheel
from wheelyard.run.steps.test import TestRun

# A build that fails shows nothing about its sources, so only this step's failure counts against a claim.
_CLAIM_OF_STEP = {"repair": "portable"}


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


def _build_facts(target: Target, executor: Executor, session: Session) -> BuildFacts | None:
    if adopted := executor.result_of(AdoptedWheel):
        return adopted.built.evidence.build
    made = [result for result in (executor.result_of(Sdist), executor.result_of(BuiltWheel)) if result]
    if not made:
        return None
    built_paths = set(session.built_paths)
    had_network = any(result.had_network for result in made)
    built, repaired = executor.result_of(BuiltWheel), executor.result_of(RepairedWheel)
    return BuildFacts(
        source=session.source,
        empty_submodules=tuple(name for name in session.sources.empty_submodules if under(name, built_paths)),
        had_network=had_network,
        network_reason=recipes.network_reason(target) if had_network else "",
        sanitizers=target.settings.build.sanitize,
        debug=target.settings.build.debug,
        components=built.components if built else (),
        system=built.system if built else "",
        draft=executor.result_of(Draft) is not None,
        newer_policy=repaired.newer_policy if repaired else "",
        checked=sum((result.checked for result in made), Checked()),
    )


def _evidence(target: Target, executor: Executor, session: Session, *, finished: bool) -> Evidence:
    adopted = executor.result_of(AdoptedWheel)
    run, scope = executor.result_of(TestRun), executor.result_of(SuiteScope)
    evidence = Evidence(
        gpu_variant=target.toolchain.vendor is not None,
        built=_was_built(executor, session.request),
        audit=adopted.built.read_audit() if adopted else executor.result_of(WheelAudit),
        observed=msgspec.structs.replace(
            executor.provenance(adopted.built.evidence if adopted else Observed()),
            build=_build_facts(target, executor, session),
            imports=executor.result_of(ImportFacts),
            tests=scope.added_to(run.facts) if run and scope else None,
        ),
        tests=run.as_evidence(narrowed=bool(session.request.test_args)) if run else None,
    )
    if failure := executor.account.failure:
        claim = evidence.claim_under_test if failure.step == "test" else _CLAIM_OF_STEP.get(failure.step)
        return evidence.after(failure.error, claim)
    if not finished:
        return dataclasses.replace(evidence, faults=("interrupted",))
    return evidence


def _reproducer(failure: Failure, request: Request) -> str:
    command = failure.step if failure.step in ("image", "test") else "build"
    words = ["wheelyard", command, "--with", failure.target.selector, "--engine", failure.engine]
    if command == "test":
        if request.wheels_from:
            words += ["--from", short_path(request.wheels_from.folder)]
        if (place := failure.target.settings.test.on) != HERE:
            words += ["--test-on", place]
        if request.shard.count > 1:
            words += ["--shard", str(request.shard)]
        if request.timings:
            words += ["--timings", str(request.timings)]
        if request.test_args:
            words += ["--", *request.test_args]
    return valid_unicode(shlex.join(words))


def _explain_failure(steps: list[StepResult], failure: Failure, request: Request) -> None:
    step = next(step for step in steps if step.name == failure.step)
    step.reproduce = _reproducer(failure, request)
    # Any other kind of error already says what caused it.
    if isinstance(failure.error, CommandFailed):
        step.cause = find_cause(failure.tail)


def describe_target(target: Target, engine: str, evidence: Evidence) -> TargetResult:
    """Its entry in the report, as far as no step is needed for it."""
    verdict = decide(evidence)
    return TargetResult(
        id=str(target.id),
        outcome=verdict.outcome,
        detail=verdict.detail,
        claims=verdict.claims,
        evidence=evidence.observed,
        python=target.python.version,
        variant=target.variant,
        platform=str(target.platform),
        vendor=target.toolchain.vendor,
        toolkit=target.toolchain.release,
        archs=[arch.name for arch in target.archs],
        profiles=list(target.profiles),
        engine=engine,
    )


def record_target(target: Target, executor: Executor, session: Session, *, finished: bool) -> TargetResult:
    """`finished` says whether its pipeline ran to the end."""

    def artifact(file: File) -> Artifact:
        return Artifact(path=f"{target.id}/{file.name}", sha256=file.sha256)

    result = describe_target(
        target, session.engine.name, _evidence(target, executor, session, finished=finished)
    )
    result.steps = executor.account.steps
    if failure := executor.account.failure:
        _explain_failure(result.steps, failure, session.request)
    result.images = {kind: image.tag for kind, image in executor.images.items()}
    if sdist := executor.result_of(Sdist):
        result.name, result.version, result.sdist = sdist.name, sdist.version, artifact(sdist.file)
    if draft := executor.result_of(Draft):
        result.name, result.version = draft.name, draft.version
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
