"""The steps that try a wheel's native code on the oldest glibc and the oldest processor that it claims."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import apply_waivers
from wheelyard.base.text import abridged, count
from wheelyard.config.downloads import Component
from wheelyard.config.processors import Baseline
from wheelyard.gpu.usable import Usable
from wheelyard.inside.messages.floor_job import (
    FLOOR_FOLDER,
    BaselineTestJob,
    BaselineTestResult,
    FloorJob,
    FloorResult,
    FloorToolsJob,
)
from wheelyard.inside.messages.job_spec import SuiteJob
from wheelyard.inside.messages.test_job import CHECKOUT_FOLDER
from wheelyard.project.sources import Snapshot
from wheelyard.results.evidence import CheckFacts
from wheelyard.run.steps import code
from wheelyard.run.steps.files import File
from wheelyard.run.steps.imports import ImportInputs, import_job, run_program
from wheelyard.run.steps.sandbox import NoResult, StepSandbox
from wheelyard.run.steps.step import KeptTree, SandboxInputs, Step, unkeyed
from wheelyard.run.steps.test import TestInputs, make_test_job

_GLIBC_REMEDY = "Link the code that provides it, or set `build.manylinux` to a policy whose glibc has it."
_PROCESSOR_REMEDY = (
    "Compile for the baseline, and call newer code only after checking the processor at run time. "
    "If you mean to drop older processors, raise `build.cpu-baseline`."
)


@dataclass(frozen=True, kw_only=True)
class FloorToolsInputs(SandboxInputs):
    """The emulator and the old C libraries, which are copied out of the image that has them."""

    machine_name: str  # that the wheel is for
    sysroots: dict[str, str]  # the name of the image's prefix, by glibc version

    @property
    def step(self) -> Step[FloorToolsInputs, KeptTree]:
        return FLOOR_TOOLS

    @property
    def components(self) -> tuple[Component, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class FloorInputs(ImportInputs):
    # Emulation is slow, so only the part of the wheel that decides its result is in the key, as `subject`.
    wheel: File = unkeyed()
    subject: str
    glibc: str | None  # none if the test image's own is the closest to the tag's
    baseline: Baseline | None  # none if the wheel cannot run under an emulator


@dataclass(frozen=True, kw_only=True)
class BaselineTestInputs(TestInputs):
    # These three are in the key through `subject`, as far as they decide the result.
    wheel: File = unkeyed()
    tests: Snapshot = unkeyed()
    suite: SuiteJob | None = unkeyed()
    subject: str
    baseline: Baseline
    flags: tuple[str, ...]  # with which the build compiled for newer processors
    tests_per_file: int
    seconds: int  # after which only the first test of each file is still started


def _copy_tools(inputs: FloorToolsInputs, sandbox: StepSandbox) -> KeptTree:
    prefixes = {version: inputs.image.prefixes[name] for version, name in inputs.sysroots.items()}
    sandbox.check(sandbox.run("floor.copy_tools", FloorToolsJob(inputs.machine_name, prefixes), NoResult))
    return KeptTree(sandbox.keep(FLOOR_FOLDER))


def _processor(baseline: Baseline) -> str:
    return f"an emulated {baseline.name} processor ({baseline.model})"


def _floor_findings(inputs: FloorInputs, result: FloorResult) -> Iterator[Finding]:
    for path, symbols in result.undefined.items():
        message = f"it does not load on glibc {inputs.glibc}, which lacks {abridged(symbols)}"
        yield Finding("portable", path, message, _GLIBC_REMEDY)
    for attempt in result.attempts:
        if inputs.baseline and attempt.error and not attempt.dependency:
            message = f"importing {attempt.subject} fails on {_processor(inputs.baseline)}: {attempt.error}"
            yield Finding("portable", attempt.path, message[:1000], _PROCESSOR_REMEDY)


def _try_floor(inputs: FloorInputs, sandbox: StepSandbox) -> CheckFacts:
    sandbox.log.status("trying the wheel on its oldest glibc and processor")
    model = inputs.baseline.model if inputs.baseline else None
    job = FloorJob(dataclasses.asdict(import_job(inputs, sandbox)), inputs.glibc, model)
    result = run_program("floor.run", job, FloorResult, "portable", sandbox)
    shown, notes = [], []
    if inputs.glibc:
        shown.append(f"its native code links with glibc {inputs.glibc}")
    if inputs.baseline:
        imported = [each for each in result.attempts if not (each.error or each.needs_driver)]
        shown.append(f"it imports on {_processor(inputs.baseline)} ({count(len(imported), 'module')})")
        for name in sorted({each.dependency for each in result.attempts if each.error and each.dependency}):
            notes.append(f"its requirement `{name}` does not import on {inputs.baseline.name}")
    checked = apply_waivers(_floor_findings(inputs, result), inputs.waivers)
    return CheckFacts(", ".join(shown), checked, tuple(notes))


def _test_on_baseline(inputs: BaselineTestInputs, sandbox: StepSandbox) -> CheckFacts:
    sandbox.log.status(f"running a sample of the tests on {_processor(inputs.baseline)}")
    sandbox.put(CHECKOUT_FOLDER, inputs.tests)
    if inputs.command:
        argv = inputs.command.argv
    else:
        assert inputs.suite
        argv = [*inputs.suite.args, *inputs.suite.paths]
    assert inputs.baseline.model
    job = BaselineTestJob(
        tests=dataclasses.asdict(make_test_job(inputs, argv, {}, Usable(), sandbox)),
        model=inputs.baseline.model,
        tests_per_file=inputs.tests_per_file,
        seconds=inputs.seconds,
    )
    result = run_program("floor.run_tests", job, BaselineTestResult, "portable", sandbox)
    where = _processor(inputs.baseline)
    findings = [
        Finding(
            "portable",
            "",
            f"{test} dies of an illegal instruction on {where}; the build used {abridged(inputs.flags)}",
            _PROCESSOR_REMEDY,
        )
        for test in result.crashes
    ]
    if not (result.is_complete or result.tests or findings):
        return CheckFacts(f"its tests could not be started on {where}", is_shown=False)
    ran = "its test command" if inputs.command else count(result.tests, "test")
    notes = () if result.is_complete else (f"the sample of its tests on {inputs.baseline.name} ended early",)
    return CheckFacts(
        f"{ran} met no illegal instruction there", apply_waivers(findings, inputs.waivers), notes
    )


FLOOR_TOOLS: Step[FloorToolsInputs, KeptTree] = Step(
    name="floor-tools", produce=_copy_tools, result_type=KeptTree, code=code.FLOOR
)
FLOOR = Step(
    name="floor",
    remote_cache="for proofs",
    produce=_try_floor,
    result_type=CheckFacts,
    code=code.FLOOR,
    failure=CheckFacts.as_error,
)
BASELINE_TESTS = Step(
    name="baseline-tests",
    remote_cache="for proofs",
    produce=_test_on_baseline,
    result_type=CheckFacts,
    code=code.FLOOR,
    failure=CheckFacts.as_error,
    is_reusable=lambda inputs, facts: facts.is_shown,
)
