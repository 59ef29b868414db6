"""The test step: the wheel is installed in a clean image, beside a copy of the tests and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from wheelyard.base.errors import Cancelled, WheelyardError
from wheelyard.base.places import inside_folder
from wheelyard.engines.diagnosis import TEST_SETTINGS
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_runner.orders import JOB_FILE
from wheelyard.inside.wheelyard_steps.jobs import TESTS_BEGAN_FILE, TestJob
from wheelyard.project.sources import Snapshot
from wheelyard.results.job import SuiteJob, encode_job, supervisor_command
from wheelyard.results.suite import TARGET_FOLDER, SuiteResult, read_results
from wheelyard.run.steps.files import File, Folder
from wheelyard.run.steps.sandbox import LIBRARY_FOLDER, StepSandbox
from wheelyard.run.steps.step import SandboxInputs, Step, unkeyed
from wheelyard.toolchains import conda
from wheelyard.toolchains.lock import LockedEnvironment


@dataclass(frozen=True)
class TestCommand:
    """`test.command`, which takes the place of pytest."""

    script: str
    args: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class TestInputs(SandboxInputs):
    wheel: File
    distribution: str
    tests: Snapshot
    folder: str  # where they run, among the sources
    runner: SuiteJob | TestCommand
    bats: LockedEnvironment | None
    before: tuple[str, ...]
    test_variables: Mapping[str, str]
    external_packages: tuple[str, ...]
    sanitizers: tuple[str, ...]
    data_variables: tuple[str, ...]  # each names a folder that is kept between runs
    data_volumes: tuple[Volume, ...] = unkeyed()


@dataclass(frozen=True)
class TestRun:
    results: Folder | None  # none for a `test.command`, which passed if its step has a result
    had_gpus: bool

    @functools.cached_property
    def suite(self) -> SuiteResult | None:
        if self.results is None:
            return None
        return read_results(self.results.path)


def _put_runner(job: SuiteJob, bats: LockedEnvironment | None, sandbox: StepSandbox) -> list[str]:
    """Gives the command that runs the suite."""
    job = msgspec.structs.replace(job, devices=tuple(sandbox.devices))
    if bats:
        prefix = sandbox.put("bats", Folder("bats", conda.ensure_prefix(bats)))
        job = msgspec.structs.replace(job, bats=f"{prefix}/bin/bats")
    sandbox.put_package(inside_folder() / "wheelyard_runner")
    sandbox.put(f"out/{JOB_FILE}", encode_job(job))
    folder = sandbox.folder
    return supervisor_command(f"{folder}/env/bin/python", f"{folder}/{LIBRARY_FOLDER}", f"{folder}/out")


def _driver_stub(inputs: TestInputs) -> str | None:
    """It lets a library that links NVIDIA's driver load where there is none."""
    cuda = inputs.image.prefixes.get("cuda")
    if cuda is None:
        return None
    return f"{cuda}/targets/{inputs.image.locked.recipe.platform.machine}-linux/lib/stubs/libcuda.so"


def _test(inputs: TestInputs, sandbox: StepSandbox) -> TestRun:
    runner = inputs.runner
    sandbox.log.status("testing")
    sandbox.put("project", inputs.tests)
    if isinstance(runner, TestCommand):
        argv = ["sh", "-ec", runner.script, "sh", *runner.args]
    else:
        argv = _put_runner(runner, inputs.bats, sandbox)
    job = TestJob(
        wheel=sandbox.put(f"given/{inputs.wheel.name}", inputs.wheel),
        folder=f"project/{inputs.folder}",
        distribution=inputs.distribution,
        external_packages=list(inputs.external_packages),
        driver_stub=_driver_stub(inputs),
        sanitizers=list(inputs.sanitizers),
        before=list(inputs.before),
        env=dict(inputs.test_variables),
        argv=argv,
    )
    data_folders = dict(zip(inputs.data_variables, map(sandbox.locate, inputs.data_volumes), strict=True))
    had_gpus = bool(inputs.gpus)
    try:
        ended = sandbox.run("test.run", job, data_folders)
    except Cancelled:
        if isinstance(runner, TestCommand):
            raise
        return TestRun(sandbox.get("out", TARGET_FOLDER), had_gpus)  # what finished is reported

    tests_began = sandbox.read(TESTS_BEGAN_FILE) is not None
    # Once the runner has begun, what it recorded says more than its exit code.
    if isinstance(runner, TestCommand) or not tests_began or ended.timed_out:
        sandbox.check(ended, TEST_SETTINGS, downloads=not tests_began)
    if isinstance(runner, TestCommand):
        return TestRun(None, had_gpus)
    return TestRun(sandbox.get("out", TARGET_FOLDER), had_gpus)


def _failure(run: TestRun) -> WheelyardError | None:
    if run.suite is None:
        return None
    return run.suite.as_error()


TEST = Step(
    name="test",
    produce=_test,
    result_type=TestRun,
    code=("inside/wheelyard_runner", "results"),
    outputs=lambda run: filter(None, [run.results]),
    failure=_failure,
    is_reusable=lambda run: run.suite is None or not run.suite.has_flaky_tests,
)
