"""Works out each step's inputs from a target's settings, the project's files and earlier results.

This is the last place that knows a target. The steps see only the values that are made here.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelyard.base.errors import UsageError, WheelyardError, did_you_mean
from wheelyard.base.files import sha256_json
from wheelyard.base.metadata import read_wheel_metadata
from wheelyard.config.units import parse_size
from wheelyard.engines.protocol import Image
from wheelyard.engines.volumes import Volume
from wheelyard.gpu.devices import find_gpus
from wheelyard.plan import recipes
from wheelyard.plan.targets import Target
from wheelyard.project import history
from wheelyard.project.history import History
from wheelyard.project.package import Package, group_requirements, read_package, requirement_name
from wheelyard.project.sources import Snapshot, under
from wheelyard.results.job import SuiteJob, runner_requirements
from wheelyard.results.timings import Timings, read_timings
from wheelyard.run.session import Session
from wheelyard.run.steps.audit import AuditInputs
from wheelyard.run.steps.build import Backend, BuiltWheel, CompilerCaches, Sdist, SdistInputs, WheelInputs
from wheelyard.run.steps.environment import Environment, Index, Requirements, interpreter_of
from wheelyard.run.steps.files import File
from wheelyard.run.steps.repair import AUDITWHEEL, RepairInputs
from wheelyard.run.steps.test import TestCommand, TestInputs
from wheelyard.testing.bats import locked_bats
from wheelyard.toolchains.definitions import ImageRecipe

_PYTEST_FILES = (
    "conftest.py",
    "pyproject.toml",
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "tox.ini",
    "setup.cfg",
)


class TargetInputs:
    def __init__(self, session: Session, target: Target, jobs: int = 1) -> None:
        """`jobs` is how many the target's compilers may use."""
        self.session = session
        self.request = session.request
        self.target = target
        self.settings = target.settings
        self.package_folder = session.root / self.settings.package
        self._jobs = jobs

    # Images and environments

    def image_recipes(self) -> dict[str, ImageRecipe]:
        """The images that this run may need, in the order in which it would."""
        needed = {}
        if not self.request.wheels_from:
            needed["toolchain"] = self.target.build_image
        if self.request.last_step == "image" or (self.request.last_step == "test" and self.has_tests):
            needed["test"] = self.target.test_image
        return needed

    def requirements(self, purpose: str, image: Image, wanted: Iterable[str], **more: Any) -> Requirements:
        settings = self.settings
        uv_cache = Volume("uv", self.session.cache.root / "uv", writable=True)
        return Requirements(
            purpose=purpose,
            requirements=tuple(sorted(set(wanted))),
            image=image,
            interpreter=interpreter_of(image),
            index=Index(settings.index) if settings.index else None,
            network=True,
            secrets=settings.secrets,
            uv_cache=uv_cache,
            volumes=(uv_cache,),
            refresh=not (settings.cache or settings.offline),
            offline=settings.offline,
            timeout=settings.build.timeout,
            **more,
        )

    def build_requirements(self, toolchain: Image, for_backend: Sequence[str]) -> Requirements:
        build, package = self.settings.build, self._package
        wanted = [*package.requires, *for_backend, *build.requires]
        if build.isolation:
            return self.requirements("build", toolchain, wanted)
        wanted += [*package.dependencies, "pip", "setuptools"]
        return self.requirements("build", toolchain, wanted, overrides=tuple(sorted(build.requires)))

    def repair_requirements(self, toolchain: Image) -> Requirements:
        return self.requirements("repair", toolchain, [AUDITWHEEL])

    def backend_subject(self, step: str) -> object:
        """What usually decides which requirements the backend asks for."""
        build = self.settings.build
        return [
            step,
            self._package.digest,
            self.target.build_python.version,
            build.env,
            build.config_settings,
        ]

    # The build

    def sdist(self, toolchain: Image, environment: Environment, for_backend: Sequence[str]) -> SdistInputs:
        return SdistInputs(
            source=self._source,
            package=self.session.sources.name_of(self.package_folder),
            git_history=self._history,
            git_objects=self._git_objects,
            nightly_day=self.session.nightly_day if self.settings.nightly else None,
            **self._backend_call(toolchain, environment, for_backend),
        )

    def wheel(
        self, toolchain: Image, sdist: Sdist, environment: Environment, for_backend: Sequence[str]
    ) -> WheelInputs:
        return WheelInputs(
            sdist=sdist.file, jobs=self._jobs, **self._backend_call(toolchain, environment, for_backend)
        )

    def repair(self, toolchain: Image, tools: Environment, sdist: Sdist, built: BuiltWheel) -> RepairInputs:
        name, version = recipes.wheel_identity(self.target, sdist.name, sdist.version)
        return RepairInputs(
            image=toolchain,
            environment=tools,
            volumes=self._build_volumes,  # it needs none, but can then use the build's own sandbox
            timeout=self.settings.build.timeout,
            wheel=built.file,
            libraries=tuple(built.libraries),
            name=name,
            version=version,
            manylinux=recipes.manylinux_policy(self.target),
            strip=recipes.strips(self.target),
            not_bundled=tuple(recipes.not_bundled(self.target)),
            artifacts=self.settings.build.artifacts,
        )

    def audit(self, sdist: Sdist, wheel: File) -> AuditInputs:
        policy = recipes.audit_policy(self.target, has_native_sources=sdist.has_native_sources)
        return AuditInputs(wheel=wheel, policy=policy)

    def _backend_call(
        self, toolchain: Image, environment: Environment, for_backend: Sequence[str]
    ) -> dict[str, Any]:
        """The fields of `BuildInputs`."""
        build, package, caches = self.settings.build, self._package, self._compiler_caches
        cache_needs_network = caches is not None and isinstance(caches.remote, str)
        if cache_needs_network and not build.network:
            self.session.notify(
                "ccache's remote storage needs the network, so builds are not cut off from it."
            )
        return {
            "image": toolchain,
            "environment": environment,
            "network": build.network or cache_needs_network,
            "secrets": self.settings.secrets,
            "volumes": self._build_volumes,
            # A project's own commands may install things anywhere, which no other step must come to rely on.
            "shares_sandbox": not build.before,
            "timeout": build.timeout,
            "backend": Backend(package.backend, package.backend_path, build.config_settings),
            "before": build.before,
            "build_variables": recipes.build_variables(self.target),
            "compilation": recipes.compilation(self.target),
            "not_bundled": tuple(recipes.not_bundled(self.target)),
            "installed_for_backend": tuple(for_backend),
            "caches": caches,
        }

    @functools.cached_property
    def _package(self) -> Package:
        return read_package(self.package_folder)

    @functools.cached_property
    def _source(self) -> Snapshot:
        session, sources = self.session, self.session.sources
        package = sources.name_of(self.package_folder)
        if self._package.reads_git:  # whether a checkout is dirty, and so its version, depends on all of it
            paths = [""]
        else:
            paths = [package, *(sources.name_of(session.root / path) for path in self.settings.build.files)]
        listing = sources.listing(paths)
        for name in sources.empty_submodules:
            session.notify(
                f"The submodule {name} is empty; `git submodule update --init --recursive` fills it."
            )

        test_paths = [sources.name_of(session.root / path) for path in self.test_paths]
        test_paths = [path for path in test_paths if not under(package, [path])]
        return Snapshot(sources.top, listing, frozenset(name for name in listing if under(name, test_paths)))

    @functools.cached_property
    def _history(self) -> History | None:
        sources, package = self.session.sources, self._package
        if not (package.packs_head or (package.reads_git and sources.in_git)):
            return None
        _ = self._source  # listing the sources is what finds their submodules
        found = history.find_history(sources, self.session.today, packs_head=package.packs_head)
        if found.state and found.state.shallow and package.versioned_by_git:
            self._check_version_of_shallow_clone()
        return found

    def _check_version_of_shallow_clone(self) -> None:
        top = self.session.sources.top
        is_given = any("PRETEND_VERSION" in name for name in self.settings.build.env)
        if is_given or history.is_at_tag(top):
            return
        if not history.reaches_tag(top):
            raise WheelyardError(
                "the version comes from git, and this shallow clone reaches no tag, so it would be wrong",
                "Run `git fetch --unshallow --tags`; on GitHub, check out with `fetch-depth: 0`.",
            )
        self.session.notify(
            "This is a shallow clone, so the distance from the last tag in the version may be wrong."
        )

    @functools.cached_property
    def _git_objects(self) -> tuple[Volume, ...]:
        if self._history is None:
            return ()
        return tuple(
            Volume(f"git{number}", folder) for number, folder in enumerate(self._history.object_folders)
        )

    @functools.cached_property
    def _compiler_caches(self) -> CompilerCaches | None:
        ccache = self.settings.ccache
        if not ccache.enabled:
            return None
        remote: Volume | str | None = ccache.remote
        if ccache.remote and ccache.remote.startswith("file:"):
            folder = Path("/", ccache.remote.removeprefix("file:").lstrip("/"))
            remote = Volume("shared-ccache", folder, writable=ccache.write)
        local = Volume("ccache", self.session.cache.root / "ccache", writable=True)
        return CompilerCaches(local, parse_size(ccache.max_size), remote or None, ccache.write)

    @functools.cached_property
    def _build_volumes(self) -> tuple[Volume, ...]:
        volumes = list(self._git_objects)
        if caches := self._compiler_caches:
            volumes += [volume for volume in (caches.local, caches.remote) if isinstance(volume, Volume)]
        return tuple(volumes)

    # The tests

    @functools.cached_property
    def test_paths(self) -> list[str]:
        """Relative to the project."""
        if self.settings.test.paths is not None:
            return [os.path.normpath(path) for path in self.settings.test.paths]
        for parent in (".", self.settings.package):
            for name in ("tests", "test"):
                if (self.session.root / parent / name).is_dir():
                    return [os.path.normpath(f"{parent}/{name}")]
        return []

    @property
    def has_tests(self) -> bool:
        test = self.settings.test
        return bool(self.test_paths or test.command or "--pyargs" in test.args or self.request.shell)

    def suite(self, image: Image, wheel: File) -> SuiteInputs:
        return SuiteInputs(self, image, wheel)


class SuiteInputs:
    """What the test step needs, for one target's wheel."""

    def __init__(self, target_inputs: TargetInputs, image: Image, wheel: File) -> None:
        self._target_inputs = target_inputs
        self._session = target_inputs.session
        self._target = target_inputs.target
        self._settings = target_inputs.settings
        self._image = image
        self._wheel = wheel
        self._metadata = read_wheel_metadata(wheel.path)
        self._providers = tuple(sorted(set(self._settings.external.values())))
        self._files = self._list_files()
        self._runner = self._choose_runner()

    def requirements(self, project_name: str, build_requirements: Mapping[str, str]) -> Requirements:
        test, metadata = self._settings.test, self._metadata
        for extra in map(canonicalize_name, test.extras):
            if extra not in metadata.extras:
                suggestion = did_you_mean(extra, metadata.extras)
                raise UsageError(f"the wheel has no extra `{extra}`{suggestion}", "Correct `test.extras`.")
        folders = [self._session.root, self._target_inputs.package_folder]
        wanted = metadata.requirements(test.extras, self._marker_environment())
        wanted += [*test.requires, *group_requirements(folders, test.groups)]
        # The tests must never get a copy of the package from an index.
        own_names = {canonicalize_name(metadata.name), canonicalize_name(project_name)}
        wanted = [requirement for requirement in wanted if requirement_name(requirement) not in own_names]
        wanted += self._providers
        if isinstance(self._runner, SuiteJob):
            wanted += runner_requirements(self._runner)

        # A package whose libraries the wheel was linked against must be the very release that the build saw.
        linked = sorted(
            {requirement_name(provider) for provider in self._providers}.intersection(build_requirements)
        )
        constraints = tuple(f"{name}=={build_requirements[name]}" for name in linked)
        fallback = self._target.test_toolchain_image
        return self._target_inputs.requirements(
            "test",
            self._image,
            wanted,
            constraints=constraints,
            fallback=None if fallback == self._target.test_image else fallback,
        )

    def inputs(self, environment: Environment) -> TestInputs:
        test, session = self._settings.test, self._session
        vendor = self._target.toolchain.vendor
        gpus = find_gpus(vendor) if vendor else []
        if vendor and test.require_device and not gpus and not session.request.shell:
            raise WheelyardError(
                "a GPU is required, and none is visible", "`wheelyard doctor` lists what it finds."
            )
        has_bats_files = any(name.endswith(".bats") for name in self._files.listing)
        data_volumes = tuple(map(self._data_volume, test.data_cache))
        return TestInputs(
            image=self._image,
            environment=environment,
            network=test.network,
            gpus=tuple(gpus),
            secrets=self._settings.secrets,
            volumes=data_volumes,
            shares_sandbox=False,  # tests may write wherever a user could
            jobs=test.workers,
            timeout=test.step_timeout,
            wheel=self._wheel,
            distribution=self._metadata.name,
            tests=self._files,
            folder=session.sources.name_of(session.root),
            runner=self._runner,
            bats=locked_bats(self._target.platform) if has_bats_files and not test.command else None,
            before=test.before,
            test_variables=test.env,
            external_packages=self._providers,
            sanitizers=self._settings.build.sanitize,
            data_variables=test.data_cache,
            data_volumes=data_volumes,
        )

    def _data_volume(self, variable: str) -> Volume:
        name = sha256_json([self._metadata.name, variable])[:20]
        return Volume(f"data/{variable}", self._session.cache.root / "test-data" / name, writable=True)

    def _marker_environment(self) -> dict[str, str]:
        """What the markers of requirements are to see: the target's Python, and not this one."""
        target = self._target
        full_version = self._image.locked.prefixes["python"].version_of("python") or target.python.version
        return {
            "implementation_name": "cpython",
            "implementation_version": full_version,
            "os_name": "posix",
            "platform_machine": target.platform.machine,
            "platform_python_implementation": "CPython",
            "platform_system": target.platform.system.title(),
            "python_full_version": full_version,
            "python_version": target.python.version,
            "sys_platform": target.platform.system,
        }

    def _list_files(self) -> Snapshot:
        """The tests, `test.files`, and pytest's own files in the folders above the tests."""
        root, sources = self._session.root, self._session.sources
        paths = self._target_inputs.test_paths
        listing: dict[str, str] = {}
        for path in (*paths, *self._settings.test.files):
            found = sources.listing([sources.name_of(root / path)])
            if not found:
                raise UsageError(
                    f"the test path {path} does not exist, or git ignores it", "Correct the `test` settings."
                )
            listing |= found
        folders = {root, *(root / parent for path in paths for parent in Path(path).parents)}
        candidates = [folder / name for folder in folders for name in _PYTEST_FILES]
        listing |= sources.listing([sources.name_of(path) for path in candidates if path.is_file()])
        return Snapshot(sources.top, listing)

    def _choose_runner(self) -> SuiteJob | TestCommand:
        test, request, target = self._settings.test, self._session.request, self._target
        if test.command:
            if request.shard.count > 1:
                raise UsageError("`test.command` cannot be split into shards", "Leave out --shard.")
            return TestCommand(test.command, request.test_args)
        timings: Timings = {}
        if request.timings and request.shard.count > 1:
            timings = read_timings(request.timings, target.variant)
        job = SuiteJob(
            args=test.args,
            paths=tuple(self._target_inputs.test_paths),
            shard=request.shard,
            workers=test.workers if test.workers > 1 else 0,
            timeout=test.timeout,
            retries=test.retries,
            collect_all=test.collect_all,
            gpu=test.gpu,
            vendor=target.toolchain.vendor,
            workers_per_device=test.workers_per_device,
            require_device=test.require_device and bool(target.toolchain.vendor),
            timings=timings,
            coverage=self._source_folders() if test.coverage else {},
            target=str(target.id),
            variant=target.variant,
            wheel_sha256=self._wheel.sha256,
            wheel_modules=self._metadata.modules,
        )
        return job.with_given_args(request.test_args)

    def _source_folders(self) -> dict[str, str]:
        """Where each of the wheel's top-level packages lives in the repository."""
        sources = self._session.sources
        names = sorted(sources.listing([sources.name_of(self._target_inputs.package_folder)]), key=len)
        folders = {}
        for module in self._metadata.modules:
            endings = (f"/{module}/__init__.py", f"/{module}.py")
            if found := next((name for name in names if f"/{name}".endswith(endings)), None):
                folders[module] = found.removesuffix("/__init__.py")
        return folders
