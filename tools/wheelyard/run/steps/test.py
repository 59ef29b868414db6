"""The test step: the wheel is installed in a clean image, beside a copy of the tests and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import apply_waivers
from wheelyard.base.errors import BrokenClaim, Cancelled, WheelyardError
from wheelyard.base.places import inside_folder
from wheelyard.config.waivers import Waiver
from wheelyard.engines.diagnosis import TEST_SETTINGS
from wheelyard.engines.protocol import Content
from wheelyard.engines.volumes import Volume
from wheelyard.gpu.archs import Vendor
from wheelyard.gpu.usable import DriverAnswer, Usable, choose_usable
from wheelyard.inside.wheelyard_runner.devices import VISIBLE_VARIABLES
from wheelyard.inside.wheelyard_runner.orders import JOB_FILE
from wheelyard.inside.wheelyard_runner.witness import OPENED_VARIABLE
from wheelyard.inside.wheelyard_steps import jobs
from wheelyard.inside.wheelyard_steps.jobs import Aftermath, ProbeJob, TestJob
from wheelyard.project.sources import Snapshot
from wheelyard.results.commands import nothing_passed
from wheelyard.results.evidence import TestFacts, join_tests
from wheelyard.results.folders import command_evidence
from wheelyard.results.job import SuiteJob, encode_job, supervisor_command
from wheelyard.results.masking import mask_results
from wheelyard.results.records import read_recording
from wheelyard.results.suite import TARGET_FOLDER, SuiteResult, join_recordings, read_results, shard_folders
from wheelyard.results.verdict import TestEvidence
from wheelyard.run.steps.files import File, Folder, lfs_findings
from wheelyard.run.steps.imports import driver_stub, put_wheel
from wheelyard.run.steps.sandbox import LIBRARY_FOLDER, StepSandbox
from wheelyard.run.steps.step import SandboxInputs, Step, unkeyed
from wheelyard.toolchains import conda
from wheelyard.toolchains.lock import LockedEnvironment

_NOT_OPENED = "no process of the tests was seen to open a GPU"


@dataclass(frozen=True)
class TestCommand:
    """`test.command`, which takes the place of pytest."""

    script: str
    args: tuple[str, ...]
    wheel_modules: tuple[str, ...]


@dataclass(frozen=True)
class Bats:
    """The locked bats-core, which is fetched when a suite first needs it."""

    locked: LockedEnvironment

    def write_to(self, destination: Path) -> None:
        Folder("bats", conda.ensure_prefix(self.locked)).write_to(destination)


@dataclass(frozen=True)
class DeviceNeeds:
    """Of a GPU variant."""

    vendor: Vendor
    archs: tuple[str, ...]  # that the wheel has code for
    toolkit: str | None
    required: bool
    links_driver: bool  # so that with no driver, it loads only against the stub
    # The caller's own variables, where they choose among devices that it cannot list.
    choice: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class TestInputs(SandboxInputs):
    wheel: File
    tests: Snapshot
    folder: str  # where they run, among the sources
    runner: SuiteJob | TestCommand
    bats: Content | None
    before: tuple[str, ...]
    test_variables: Mapping[str, str]
    sanitizers: tuple[str, ...]
    device: DeviceNeeds | None
    waivers: tuple[Waiver, ...]
    data_variables: tuple[str, ...]  # each names a folder that is kept between runs
    data_volumes: tuple[Volume, ...] = unkeyed()


@dataclass(frozen=True)
class TestRun:
    results: Folder | None  # none for a `test.command`, which passed if its step has a result
    facts: TestFacts

    @functools.cached_property
    def suite(self) -> SuiteResult | None:
        if self.results is None:
            return None
        folders = shard_folders(self.results.path)
        if folders in ([], [self.results.path]):
            return read_results(self.results.path)
        return join_recordings([read_recording(folder) for folder in folders], merged=True)

    def as_evidence(self, *, narrowed: bool) -> TestEvidence:
        if self.suite is None:
            return command_evidence(self.facts)
        return self.suite.as_evidence(narrowed=narrowed)


def _find_devices(inputs: TestInputs, sandbox: StepSandbox) -> tuple[Usable, dict[str, str]]:
    """Those that can run the wheel, and the variables under which the tests see no others."""
    needs = inputs.device
    if needs is None:
        return Usable(), {}
    variables = dict(needs.choice)
    sandbox.check(sandbox.run("test.probe", ProbeJob(needs.vendor, {**inputs.test_variables, **variables})))
    answer = msgspec.json.decode(sandbox.read(jobs.DEVICES_FILE) or "", type=DriverAnswer)
    usable = choose_usable(answer, needs.archs, needs.toolkit)
    if needs.required and not usable.devices and not sandbox.allowance.shell:
        cause = f"a GPU is required, and none is visible: {'; '.join(usable.left_out)}"
        raise BrokenClaim("device", cause, "`wheelyard doctor` lists what it finds.")
    if usable.devices != answer.devices:
        variables = {VISIBLE_VARIABLES[needs.vendor]: ",".join(device.id for device in usable.devices)}
    return usable, variables


def _put_runner(job: SuiteJob, inputs: TestInputs, usable: Usable, sandbox: StepSandbox) -> list[str]:
    """Gives the command that runs the suite."""
    folder = sandbox.folder
    job = msgspec.structs.replace(job, devices=tuple(device.id for device in usable.devices))
    if inputs.bats:
        prefix = sandbox.put("bats", inputs.bats)
        job = msgspec.structs.replace(job, bats=f"{prefix}/bin/bats")
    sandbox.put(f"out/{JOB_FILE}", encode_job(job))
    return supervisor_command(f"{folder}/env/bin/python", f"{folder}/{LIBRARY_FOLDER}", f"{folder}/out")


def _take_results(sandbox: StepSandbox) -> Folder:
    results = sandbox.get("out", TARGET_FOLDER)
    mask_results(results.path, sandbox.log.redact)
    return results


def _file_findings(inputs: TestInputs, aftermath: Aftermath) -> Iterator[Finding]:
    for name in aftermath.changed:
        message = "it was changed or removed after the wheel was installed, so the tests ran on other code"
        yield Finding(
            "suite", name, message, "Keep `test.before` and the tests from reinstalling the package."
        )
    yield from lfs_findings("suite", inputs.tests.lfs_pointers())


def _command_findings(aftermath: Aftermath, output: str) -> Iterator[Finding]:
    if words := nothing_passed(output):
        remedy = "Name the tests in `test.paths` or `test.files`, so that they are copied."
        yield Finding("suite", "", f"no test of `test.command` passed: {words}", remedy)
    for message in aftermath.strays:
        yield Finding("suite", "", message, "")
    if not (aftermath.used_wheel or aftermath.strays):
        remedy = "Have it import the installed package or run its programs, or else waive `suite`."
        yield Finding("suite", "", "`test.command` was not seen to use the installed wheel", remedy)


def _test(inputs: TestInputs, sandbox: StepSandbox) -> TestRun:
    runner, needs = inputs.runner, inputs.device
    sandbox.log.status("testing")
    sandbox.put("project", inputs.tests)
    sandbox.put_package(inside_folder() / "wheelyard_runner")
    usable, variables = _find_devices(inputs, sandbox)
    facts = TestFacts(
        machines=tuple(filter(None, [sandbox.machine])),
        emulated=inputs.image.guest is not None,
        driver=usable.driver,
        devices=tuple(map(str, usable.devices)),
        left_out=usable.left_out,
    )
    if isinstance(runner, TestCommand):
        argv = ["sh", "-ec", runner.script, "sh", *runner.args]
        variables[OPENED_VARIABLE] = f"{sandbox.folder}/{jobs.OPENED_FILE}"
    else:
        argv = _put_runner(runner, inputs, usable, sandbox)
    job = TestJob(
        wheel=put_wheel(inputs.wheel, sandbox),
        folder=f"project/{inputs.folder}",
        driver_stub=driver_stub(inputs.image)
        if needs and needs.links_driver and not usable.devices
        else None,
        sanitizers=list(inputs.sanitizers),
        before=list(inputs.before),
        env={**inputs.test_variables, **variables},
        argv=argv,
        is_command=isinstance(runner, TestCommand),
        watched_modules=list(runner.wheel_modules) if isinstance(runner, TestCommand) else [],
        vendor=needs.vendor if needs and usable.devices else None,
    )
    data_folders = dict(zip(inputs.data_variables, map(sandbox.locate, inputs.data_volumes), strict=True))
    try:
        ended = sandbox.run("test.run", job, data_folders, or_shell=True)
    except Cancelled:
        if job.is_command:
            raise
        return TestRun(_take_results(sandbox), facts)  # what finished is reported

    tests_began = sandbox.read(jobs.TESTS_BEGAN_FILE) is not None
    # Once the runner has begun, what it recorded says more than its exit code.
    if job.is_command or not tests_began or ended.timed_out:
        sandbox.check(ended, TEST_SETTINGS, downloads=not tests_began)
    output = sandbox.log.tail().rpartition("== running the tests\n")[2]
    sandbox.check(sandbox.run("test.look_back", job))
    aftermath = msgspec.json.decode(sandbox.read(jobs.AFTERMATH_FILE) or "", type=Aftermath)
    findings = list(_file_findings(inputs, aftermath))
    run = TestRun(None if job.is_command else _take_results(sandbox), facts)
    if run.suite:
        opened, tried_device = run.suite.opened_device, run.suite.gpu_ran > 0
    else:
        findings += _command_findings(aftermath, output)
        opened, tried_device = aftermath.opened_device, bool(usable.devices)
    checked = apply_waivers(findings, inputs.waivers)
    if needs and tried_device and not opened:
        unopened = apply_waivers(
            [Finding("device", "", _NOT_OPENED, "Have them run a kernel.")], inputs.waivers
        )
        # Without `require-device` that is no failure. And of a suite, only all its shards together can tell.
        if unopened.waived or (needs.required and job.is_command):
            checked += unopened
    seen = {"opened_device": opened, "borrowed": tuple(aftermath.borrowed), "checked": checked}
    return TestRun(run.results, msgspec.structs.replace(facts, **seen))


def _failure(run: TestRun) -> WheelyardError | None:
    if run.facts.checked.findings or run.suite is None:
        return run.facts.checked.as_error()
    return run.suite.as_error()


def _is_reusable(inputs: TestInputs, run: TestRun) -> bool:
    if inputs.machine and inputs.device and not run.facts.devices:
        return False  # the key cannot tell whether another machine has been given a GPU since
    return run.suite is None or not run.suite.has_flaky_tests


def join_shards(runs: Sequence[TestRun], folder: Path) -> TestRun:
    """As `merge` lays them out, in `folder`."""
    for number, run in enumerate(runs, 1):
        assert run.results
        run.results.write_to(folder / f"shard-{number}")
    return TestRun(Folder(TARGET_FOLDER, folder), join_tests([run.facts for run in runs]))


TEST = Step(
    name="test",
    travels="for proofs",
    produce=_test,
    result_type=TestRun,
    code=("inside/wheelyard_runner", "results"),
    outputs=lambda run: filter(None, [run.results]),
    failure=_failure,
    is_reusable=_is_reusable,
)
