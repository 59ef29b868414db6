"""Runs an unpacked kit: the same two steps as a run's, and an output folder like that of `test --from`.

It imports only the requirements that a kit carries, which are few. A test holds that.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelyard import __version__
from wheelyard.base.errors import EXIT_OK, UsageError, WheelyardError, from_os_error
from wheelyard.base.files import remove_tree
from wheelyard.base.logs import Redactor, StepLog
from wheelyard.base.machine import FarMachine
from wheelyard.engines.host import MACHINE_VARIABLES, HostSandbox, Processes
from wheelyard.engines.network import NetworkSettings, strip_credentials
from wheelyard.engines.protocol import LinkedFolder, SandboxSpec
from wheelyard.inside.wheelyard_agent.isolation import offline_launcher
from wheelyard.inside.wheelyard_agent.main import describe_machine
from wheelyard.kit.contents import IMPORT_ENVIRONMENT, TEST_ENVIRONMENT, Contents, read_contents
from wheelyard.kit.thin import borrow_requirements
from wheelyard.report.folder import claim_output_folder, withdraw_verdict
from wheelyard.report.write import write_outputs
from wheelyard.results.evidence import Evidence, ImportFacts
from wheelyard.results.job import Shard, SuiteJob
from wheelyard.results.report import Report, StepResult, TargetResult
from wheelyard.results.suite import TARGET_FOLDER
from wheelyard.results.timings import read_timings
from wheelyard.results.verdict import decide
from wheelyard.run.steps.imports import IMPORTS
from wheelyard.run.steps.sandbox import Allowance, StepSandbox, read_secrets
from wheelyard.run.steps.step import SandboxInputs
from wheelyard.run.steps.test import TEST, TestInputs, TestRun


@dataclass(frozen=True)
class KitRequest:
    top: Path  # where the kit is unpacked
    machine_path: Sequence[str]  # where this Python has its own packages
    out: Path
    shard: Shard
    timings: Path | None


@dataclass(frozen=True)
class KitResult:
    report: Report
    error: WheelyardError | None

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        return EXIT_OK if self.report.ok else WheelyardError.exit_code


class _Trial:
    """Keeps what each step gave, even if that is bad news."""

    def __init__(self, kit: Contents, request: KitRequest, log: StepLog) -> None:
        self.imported: ImportFacts | None = None
        self.tested: TestRun | None = None
        self._kit = kit
        self._request = request
        self._log = log

    def run(self, tests: TestInputs) -> None:
        kit = self._kit
        if tests.wheel.sha256 != kit.built.sha256:
            raise WheelyardError("the kit's wheel is not the one that was built", "Make the kit again.")
        borrowed = {
            name: borrow_requirements(
                wanted, self._request.top / name, self._request.machine_path, kit.built.name or ""
            )
            for name, wanted in reversed(
                kit.left_out.items()
            )  # the tests' first, which names all that is lacking
        }
        own_packages = tuple(sorted({package for packages in borrowed.values() for package in packages}))
        machine = FarMachine(route="kit", clean_image=False, own_packages=own_packages, **describe_machine())
        with self._sandbox(kit.imports, IMPORT_ENVIRONMENT, machine) as sandbox:
            self.imported = IMPORTS.produce(kit.imports, sandbox)
        if error := IMPORTS.failure(self.imported):
            raise error
        with self._sandbox(tests, TEST_ENVIRONMENT, machine) as sandbox:
            self.tested = TEST.produce(tests, sandbox)
        if self.tested.results:
            self.tested.results.write_to(self._request.out / kit.built.id / TARGET_FOLDER)
        if error := TEST.failure(self.tested):
            raise error

    @contextlib.contextmanager
    def _sandbox(self, inputs: SandboxInputs, environment: str, machine: FarMachine) -> Iterator[StepSandbox]:
        top = self._request.top
        env = {name: value for name, value in os.environ.items() if re.fullmatch(MACHINE_VARIABLES, name)}
        env = strip_credentials(env)
        image = dataclasses.replace(inputs.image, env={"PATH": os.defpath, **env, "LANG": "C.UTF-8"})
        spec = SandboxSpec(image, inputs.network, inputs.volumes, secrets=read_secrets(inputs.secrets))
        launcher = None if inputs.network else offline_launcher()
        with (
            contextlib.closing(Processes()) as processes,
            contextlib.closing(HostSandbox(spec, top, processes, launcher)) as sandbox,
        ):
            sandbox.machine = machine
            sandbox.put("env", LinkedFolder(top / environment))
            network = NetworkSettings() if inputs.network else None
            allowance = Allowance(sandbox, sys.executable, network, inputs.jobs, inputs.timeout, {})
            yield StepSandbox(self._log, Path(tempfile.mkdtemp(dir=top)), allowance)


def _sharded(kit: Contents, request: KitRequest) -> TestInputs:
    job = kit.tests.runner
    if request.shard.count == 1:
        return kit.tests
    if not isinstance(job, SuiteJob):
        raise UsageError("`test.command` cannot be split into shards", "Leave out --shard.")
    timings = read_timings(request.timings, job.variant) if request.timings else {}
    return dataclasses.replace(
        kit.tests, runner=msgspec.structs.replace(job, shard=request.shard, timings=timings)
    )


def _judge(kit: Contents, trial: _Trial, error: WheelyardError | None, step: StepResult) -> TargetResult:
    built, tested = kit.built, trial.tested
    evidence = Evidence(
        gpu_variant=built.vendor is not None,
        built=built.passed_audit,
        audit=built.read_audit(),
        observed=msgspec.structs.replace(
            kit.packed,
            imports=trial.imported,
            tests=kit.scope.added_to(tested.facts) if tested else None,
        ),
        tests=tested.as_evidence(narrowed=False) if tested else None,
    )
    if error:
        evidence = evidence.after(error, evidence.claim_under_test)
    verdict = decide(evidence)
    return msgspec.structs.replace(
        built,
        engine="kit",
        outcome=verdict.outcome,
        detail=verdict.detail,
        claims=verdict.claims,
        evidence=evidence.observed,
        steps=[StepResult(name="wheel", status="cached", detail="built by another run"), step],
    )


def run_kit(
    request: KitRequest, on_status: Callable[[str], None], on_output: Callable[[bytes], None]
) -> KitResult:
    out = request.out
    withdraw_verdict(out)
    kit = read_contents(request.top)
    with claim_output_folder(out, [kit.built.id], request.timings):
        return _run_and_record(kit, request, on_status, on_output)


def _run_and_record(
    kit: Contents, request: KitRequest, on_status: Callable[[str], None], on_output: Callable[[bytes], None]
) -> KitResult:
    tests, name, out = _sharded(kit, request), kit.built.id, request.out
    redact = Redactor({value: "<secret>" for _, value in read_secrets(tests.secrets)})
    if (out / str(kit.built.wheel)).exists():
        raise UsageError(
            f"{out} holds the build, whose report would be lost", "Name a new folder with --out."
        )
    (out / "run.log").write_text(f"wheelyard {__version__}\n\n== a kit of {name}\n")
    remove_tree(out / name / TARGET_FOLDER)

    step = StepResult(
        name="test", status="passed", started=round(time.time(), 3), log=f"{name}/logs/test.log"
    )
    error: WheelyardError | None = None
    with contextlib.closing(StepLog(out / str(step.log), redact, on_status, on_output)) as log:
        log.status("setting up")
        trial = _Trial(kit, request, log)
        try:
            trial.run(tests)
        except WheelyardError as raised:
            error = raised
        except OSError as raised:
            error = from_os_error(raised)
    step.seconds = round(time.time() - step.started, 3)
    if error:
        error.cause = step.detail = redact.text(error.cause)
        step.status = "failed"
    with (out / "run.log").open("ab") as whole, log.path.open("rb") as own:
        shutil.copyfileobj(own, whole)

    target = _judge(kit, trial, error, step)
    suites = {name: trial.tested.suite} if trial.tested and trial.tested.suite else {}
    listed = [test for suite in suites.values() for test in suite.tests]
    report = Report(ok=target.ok, wheelyard=__version__, source=kit.source, targets=[target], tests=listed)
    write_outputs(report, out, suites, request.timings)
    return KitResult(report, error)
