"""The sdist step and the wheel step. Both call the project's backend, behind the same compiler wrappers."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyproject_hooks

from wheelyard.base.files import sha256_json
from wheelyard.base.text import abridged
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_steps.jobs import MORE_REQUIREMENTS_FILE, BuildJob, Compilation
from wheelyard.project import sdists
from wheelyard.project.history import Checkout, History
from wheelyard.project.sources import Snapshot
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.files import File, Folder
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import SandboxInputs, Step, unkeyed

_NATIVE_SOURCE = re.compile(
    r"(?!(.*/)?(tests?|docs?|examples?|bench\w*)/).*\.(c|cc|cpp|cxx|pyx|cu|hip|rs|f90)$"
)
_JOB_VARIABLES = (
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "MAX_JOBS",
    "NPY_NUM_BUILD_JOBS",
    "CARGO_BUILD_JOBS",
    "MESON_NUM_PROCESSES",
)


class BackendNeedsMore(Exception):
    """The backend asked for requirements that its environment lacks, so nothing was built."""

    def __init__(self, requirements: list[str]) -> None:
        self.requirements = requirements


@dataclass(frozen=True)
class Backend:
    """The project's PEP 517 backend, and how it is called."""

    name: str
    path: tuple[str, ...]
    config_settings: Mapping[str, str | tuple[str, ...]]
    caller: str = f"pyproject-hooks {pyproject_hooks.__version__}"


@dataclass(frozen=True)
class CompilerCaches:
    local: Volume
    max_bytes: int
    remote: Volume | str | None  # a shared folder, or an address that ccache knows
    writes_to_remote: bool


@dataclass(frozen=True, kw_only=True)
class BuildInputs(SandboxInputs):
    environment: Environment
    backend: Backend
    before: tuple[str, ...]
    build_variables: Mapping[str, str]
    compilation: Compilation
    not_bundled: tuple[str, ...]
    # What the backend is known to ask for. It is in the key through the environment that it resolved to.
    installed_for_backend: tuple[str, ...] = unkeyed()
    caches: CompilerCaches | None = unkeyed()


@dataclass(frozen=True, kw_only=True)
class SdistInputs(BuildInputs):
    source: Snapshot
    package: str  # its folder among the sources
    git_history: History | None  # none if the build does not ask git
    nightly_day: str | None
    git_objects: tuple[Volume, ...] = unkeyed()


@dataclass(frozen=True)
class Sdist:
    file: File
    name: str
    version: str
    has_native_sources: bool
    packed_tests: dict[str, str]  # the test files that it holds, with what they were


@dataclass(frozen=True, kw_only=True)
class WheelInputs(BuildInputs):
    sdist: File


@dataclass(frozen=True)
class BuiltWheel:
    file: File
    libraries: list[File]  # which the build made outside the wheel, and the wheel needs
    build_requirements: dict[str, str]  # name -> version


@dataclass(frozen=True)
class _UnpackedSdist:
    sdist: File

    def write_to(self, destination: Path) -> None:
        with self.sdist.path.open("rb") as stream:
            sdists.unpack(stream, destination)


def _cache_variables(caches: CompilerCaches, sandbox: StepSandbox) -> dict[str, str]:
    variables = {"CCACHE_MAXSIZE": f"{caches.max_bytes // 1000}kB"}
    remote = caches.remote
    if isinstance(remote, Volume):
        remote = f"file:{sandbox.locate(remote)}"
    if remote:
        variables["CCACHE_REMOTE_STORAGE"] = remote if caches.writes_to_remote else f"{remote} read-only=true"
    return variables


def _call_backend(
    kind: str, package: str, inputs: BuildInputs, sandbox: StepSandbox, env: Mapping[str, str]
) -> Folder:
    """Build in the folder `package`, which has been put. Gives what was made."""
    image, jobs = inputs.image, sandbox.allowance.jobs
    job_variables = dict.fromkeys(_JOB_VARIABLES, str(jobs)) | {"MAKEFLAGS": f"-j{jobs}"}
    cache = None
    if inputs.caches:
        cache = sandbox.locate(inputs.caches.local)
        env = {**env, **_cache_variables(inputs.caches, sandbox)}
    job = BuildJob(
        kind=kind,
        package=package,
        backend=inputs.backend.name,
        backend_path=list(inputs.backend.path),
        installed_for_backend=list(inputs.installed_for_backend),
        config_settings={
            name: value if isinstance(value, str) else list(value)
            for name, value in inputs.backend.config_settings.items()
        },
        before=list(inputs.before),
        env=job_variables | dict(inputs.build_variables),
        prefixes=dict(image.prefixes),
        compilation=inputs.compilation,
        not_bundled=list(inputs.not_bundled),
        cache=cache,
        identities={
            "host": image.digests.get("gcc", image.foundation),
            "device": image.foundation,
            "environment": sha256_json([inputs.environment.fingerprint, image.digests["python"]]),
        },
    )
    sandbox.log.status(f"building the {kind}")
    sandbox.put_package(Path(pyproject_hooks.__file__).parent)
    sandbox.check(sandbox.run("build.run", job, env))
    if more := sandbox.read(MORE_REQUIREMENTS_FILE):
        raise BackendNeedsMore(json.loads(more))
    return sandbox.get("out", "out")


def _build_sdist(inputs: SdistInputs, sandbox: StepSandbox) -> Sdist:
    source = inputs.source
    if inputs.git_history:
        locations = {volume.folder: sandbox.locate(volume) for volume in inputs.git_objects}
        sandbox.put("src", Checkout(source, inputs.git_history, locations))
    else:
        sandbox.put("src", source)
    # No SOURCE_DATE_EPOCH here, since the version of a dirty checkout takes its date from it.
    (built,) = _call_backend("sdist", f"src/{inputs.package}", inputs, sandbox, {}).files("*.tar.gz")
    with built.path.open("rb") as stream:
        sdist = sdists.normalize(stream, inputs.nightly_day)
    packed = {
        PurePosixPath(member).name for member in sdist.members
    }  # by base name: a backend may move files
    packed_tests = [name for name in source.by_name_only if PurePosixPath(name).name in packed]
    return Sdist(
        file=sandbox.new_file(sdist.file_name, sdist.content),
        name=sdist.name,
        version=sdist.version,
        has_native_sources=any(map(_NATIVE_SOURCE.match, sdist.members)),
        packed_tests={name: source.listing[name] for name in sorted(packed_tests)},
    )


def _packed_test_changed(inputs: SdistInputs, sdist: Sdist) -> str | None:
    """A test file is in the key by its name alone, so that editing one builds nothing unless it is packed."""
    listing = inputs.source.listing
    changed = [name for name, signature in sdist.packed_tests.items() if listing[name] != signature]
    if not changed:
        return None
    return f"source changed: {abridged(changed, 3)}"


def _build_wheel(inputs: WheelInputs, sandbox: StepSandbox) -> BuiltWheel:
    sandbox.put("src", _UnpackedSdist(inputs.sdist))
    made = _call_backend("wheel", "src", inputs, sandbox, {"SOURCE_DATE_EPOCH": str(sdists.EPOCH)})
    (wheel,) = made.files("*.whl")
    return BuiltWheel(wheel, made.files("libraries/*"), dict(sandbox.allowance.installed))


SDIST = Step(
    name="sdist",
    produce=_build_sdist,
    result_type=Sdist,
    outputs=lambda sdist: [sdist.file],
    why_outdated=_packed_test_changed,
)
WHEEL = Step(name="wheel", produce=_build_wheel, result_type=BuiltWheel)
