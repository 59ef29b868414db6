"""The test step: the wheel is installed in a clean image, beside a copy of the tests and nothing else."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from wheelyard.engines.protocol import Cancelled, Command, Mount
from wheelyard.errors import UnusableEnvironment, UsageError, WheelyardError
from wheelyard.files import sha256_json
from wheelyard.inside.wheelyard_steps.jobs import TESTING, CheckJob
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.environments import Environment, Needs
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.package import dependency_groups, requirement_name
from wheelyard.run.sources import Listing
from wheelyard.run.steps.building import pins
from wheelyard.run.store import Product
from wheelyard.run.wheels import WheelFacts, read_wheel
from wheelyard.run.workspace import Workspace, code_digest, secrets, workspace
from wheelyard.testing import job as runner
from wheelyard.testing.results import read_results, results_folder
from wheelyard.testing.timings import read_timings

_PYTEST_FILES = (
    "conftest.py",
    "pyproject.toml",
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "tox.ini",
    "setup.cfg",
)


def _paths(state: TargetRun) -> Sequence[str]:
    """Relative to the project."""
    if state.settings.test.paths is not None:
        return [os.path.normpath(path) for path in state.settings.test.paths]
    usual = (
        os.path.normpath(f"{p}/{name}") for p in (".", state.settings.package) for name in ("tests", "test")
    )
    return [path for path in usual if (state.run.root / path).is_dir()][:1]


def suite_paths(state: TargetRun) -> list[str]:
    """As the sources name them."""
    return [state.run.sources.name_of(state.run.root / path) for path in _paths(state)]


def has_tests(state: TargetRun) -> bool:
    test = state.settings.test
    return bool(_paths(state) or test.command or "--pyargs" in test.args)


def _files(state: TargetRun) -> Listing:
    root, sources = state.run.root, state.run.sources
    listing: dict[str, str] = {}
    for path in (*_paths(state), *state.settings.test.files):
        if not (found := sources.listing([sources.name_of(root / path)])):
            raise UsageError(
                f"the test path {path} does not exist, or git ignores it", "Correct the `test` settings."
            )
        listing |= found
    folders = {root, *(root / parent for path in _paths(state) for parent in Path(path).parents)}
    candidates = [folder / name for folder in folders for name in _PYTEST_FILES]
    return listing | sources.listing([sources.name_of(path) for path in candidates if path.is_file()])


def _needs(state: TargetRun, wheel: WheelFacts, job: runner.Job) -> Needs:
    settings = state.settings
    groups = dependency_groups([state.run.root, state.package_folder], settings.test.groups)
    wanted = [*wheel.requirements(settings.test.extras), *settings.test.requires, *groups]
    own = {requirement_name(name) for name in (wheel.name, state.result.name or "")}
    wanted = [each for each in wanted if requirement_name(each) not in own]  # never a copy from an index
    providers = sorted(set(settings.external.values()))
    # A package whose libraries the wheel was linked against must be the very release that the build saw.
    constraints = pins(state.result.build_requirements, providers)
    runner_needs = [] if settings.test.command else runner.requirements(job)
    return Needs("test", [*wanted, *providers, *runner_needs], constraints)


def _runner_job(state: TargetRun, wheel: WheelFacts) -> runner.Job:
    test, request, target, gpus = state.settings.test, state.run.request, state.target, state.gpus
    numbers = (
        range(len(gpus)) if state.run.engine.name == "docker" and target.toolchain.vendor == "cuda" else None
    )
    return runner.Job(
        args=(*test.args, *request.test_args),
        paths=tuple(_paths(state)),
        shard=request.shard,
        workers=test.workers if test.workers > 1 else 0,
        timeout=test.timeout,
        retries=test.retries,
        collect_all=test.collect_all,
        gpu=test.gpu,
        vendor=target.toolchain.vendor,
        devices=tuple(map(str, numbers or (gpu.index for gpu in gpus))),
        workers_per_device=test.workers_per_device,
        require_device=test.require_device and bool(target.toolchain.vendor),
        timings=read_timings(request.timings, target.variant)
        if request.timings and request.shard.count > 1
        else {},
        coverage=_source_folders(state, wheel) if test.coverage else {},
        target=target.id,
        variant=target.variant,
        wheel_sha256=state.result.sha256,
        wheel_modules=wheel.modules,
    )


def _source_folders(state: TargetRun, wheel: WheelFacts) -> dict[str, str]:
    """Where each of the wheel's top-level packages lives in the repository."""
    sources = state.run.sources
    names = sorted(sources.listing([sources.name_of(state.package_folder)]), key=len)
    folders = {}
    for module in wheel.modules:
        endings = (f"/{module}/__init__.py", f"/{module}.py")
        if found := next((name for name in names if f"/{name}".endswith(endings)), None):
            folders[module] = found.removesuffix("/__init__.py")
    return folders


def _bats(files: Listing, work: Workspace) -> str | None:
    if not any(name.endswith(".bats") for name in files):
        return None
    from wheelyard.testing.bats import fetch_bats

    prefix = fetch_bats()
    return f"{work.mount(Mount(prefix, str(prefix)))}/bin/bats"


def command(state: TargetRun, work: Workspace) -> Command:
    test, env = state.settings.test, secrets(state.settings.secrets)
    if not test.command:
        _bats(_files(state), work)
    for name in test.data_cache:
        kept = state.run.cache.root / "test-data" / sha256_json([state.result.name, name])[:20]
        env[name] = work.mount(Mount(kept, f"/wheelyard/data/{name}", writable=True))
    return work.command("check", env=env, network=test.network, gpus=state.gpus, timeout=test.step_timeout)


class Tester:
    def __init__(self, state: TargetRun, log: StepLog) -> None:
        assert state.wheel
        self._state, self._log, self._path = state, log, state.wheel
        self._wheel = read_wheel(state.wheel)
        self._files = _files(state)
        self._job = _runner_job(state, self._wheel)
        self.image = state.image(state.target.test_image, log)
        needs = _needs(state, self._wheel, self._job)
        images = [state.target.test_image, state.target.test_toolchain_image]
        self.environment = Environment(state, images, needs, log)

    def inputs(self) -> dict[str, Any]:
        test = self._state.settings.test
        settings = {
            name: getattr(test, name) for name in ("command", "before", "env", "network", "data_cache")
        }
        return {
            "wheel": self._state.result.sha256,
            "tests": self._files,
            "test image": self.image.tag,
            "test requirements": self.environment.packages,
            "test settings": settings
            | msgspec.to_builtins(msgspec.structs.replace(self._job, wheel_sha256=None)),
            "devices": [[gpu.uuid, gpu.driver] for gpu in self._state.gpus],
            "wheelyard": code_digest("inside/wheelyard_steps", "inside/wheelyard_runner"),
        }

    def _runner_argv(self, work: Workspace) -> list[str]:
        job = self._job
        if bats := _bats(self._files, work):
            job = msgspec.structs.replace(job, bats=bats)
        runner.write_job(job, work.host / "out")
        return runner.command(f"{work.path}/env/bin/python", work.inside, f"{work.path}/out")

    def assign(self, work: Workspace, *, shell: list[str] | None = None) -> None:
        state, test = self._state, self._state.settings.test
        sources = state.run.sources
        sources.copy(self._files, work.host / "project")
        self.environment.link_into(work.host / "env")
        argv = (
            ["sh", "-ec", test.command, "sh", *state.run.request.test_args]
            if test.command
            else self._runner_argv(work)
        )
        cuda = self.image.prefixes.get("cuda")
        job = CheckJob(
            wheel=work.give(self._path, self._path.name),
            folder=f"project/{sources.name_of(state.run.root)}",
            distribution=self._wheel.name,
            external_packages=sorted(set(state.settings.external.values())),
            driver_stub=cuda
            and f"{cuda}/targets/{state.target.platform.partition('-')[2]}-linux/lib/stubs/libcuda.so",
            sanitizers=list(state.settings.build.sanitize),
            before=list(test.before),
            env=test.env,
            argv=shell or argv,
            must_load=not shell,
        )
        (work.host / job.folder).mkdir(parents=True, exist_ok=True)
        work.assign(job)

    def produce(self, folder: Path) -> Product:
        state, test = self._state, self._state.settings.test
        self.environment.verify()
        with state.run.slots.take(test.workers), workspace(state, "test", self.image) as work:
            self._log.status("testing")
            self.assign(work)
            testing = command(state, work)
            state.run.chores.submit(state.run.cache.empty_trash)
            try:
                ended = work.execute(testing, self._log)
            except Cancelled:
                self.deliver(work.host / "out")  # what finished is kept
                raise
            if test.command or work.doing != TESTING or ended.timed_out:
                explain_exit(
                    ended,
                    self._log,
                    work.doing,
                    network=testing.network and work.doing != TESTING,
                    section="test",
                )
            work.collect(folder)
            state.run.cache.set_aside(work.host / "env")  # thousands of links, and the run is about to end
        return Product(keep=bool(test.command) or read_results(folder).cacheable)

    def deliver(self, folder: Path) -> None:
        state = self._state
        if not state.settings.test.command:
            shutil.copytree(
                folder, results_folder(state.run.request.out, state.target.id), dirs_exist_ok=True
            )
            state.suite = read_results(folder)


def run_tests(state: TargetRun, log: StepLog) -> Done:
    if not has_tests(state):
        return Done("skipped", "the project has no tests")
    test, vendor, shard = state.settings.test, state.target.toolchain.vendor, state.run.request.shard
    if test.command and shard.count > 1:
        raise UsageError("`test.command` cannot be split into shards", "Leave out --shard.")
    tester = Tester(state, log)
    if vendor and test.require_device and not state.gpus:
        raise WheelyardError(
            "a GPU is required, and none is visible", "`wheelyard doctor` lists what it finds."
        )
    entry = state.obtain(Key("test", tester.inputs()), tester.produce)
    tester.deliver(entry.folder)
    suite = state.suite
    if suite and not suite.ok:
        kinds = {UsageError.exit_code: UsageError, UnusableEnvironment.exit_code: UnusableEnvironment}
        raise kinds.get(suite.exit_code, WheelyardError)(f"{suite.summary}: {'; '.join(suite.reasons)}")
    if shard.count > 1 or state.run.request.test_args:
        state.result.outcome = "partial"
    else:
        on_device = suite.on_device if suite else state.gpus
        state.result.outcome = "not-device-tested" if vendor and not on_device else "proven"
    state.result.detail = suite.summary if suite else "its test command passed"
    return Done.of(entry)
