"""The sdist step and the wheel step. Both call the project's backend, behind the same compiler wrappers."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyproject_hooks
from packaging.version import InvalidVersion, Version

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import Checked, apply_waivers
from wheelyard.base.errors import BrokenClaim
from wheelyard.base.files import sha256_json
from wheelyard.base.text import abridged, valid_unicode
from wheelyard.config.downloads import Component
from wheelyard.config.waivers import Waiver
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_steps.jobs import (
    ASKED_GIT_FILE,
    MORE_REQUIREMENTS_FILE,
    NATIVE_FLAGS_FILE,
    SHARES_CXX_FILE,
    STALE_FILE,
    USED_MODULES_FILE,
    BuildJob,
    Compilation,
    Placement,
)
from wheelyard.project import sdists
from wheelyard.project.history import Checkout, History
from wheelyard.project.sources import Snapshot
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.files import File, lfs_findings
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import CompiledObjects, SandboxInputs, Step, unkeyed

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


@dataclass(frozen=True)
class Provisions:
    """What a build needs that only running it can tell."""

    requirements: tuple[str, ...] = ()  # that its backend asks for
    git: bool = False  # it asks for a version
    shared_cxx: bool = False  # its libraries pass C++ objects to each other

    @classmethod
    def from_hint(cls, words: Sequence[str]) -> Provisions:
        requirements = tuple(word for word in words if not word.startswith("+"))
        return cls(requirements, "+git" in words, "+shared-cxx" in words)

    def as_hint(self) -> list[str]:
        switches = {"+git": self.git, "+shared-cxx": self.shared_cxx}
        return [*self.requirements, *(word for word, is_on in switches.items() if is_on)]

    def with_requirements_of(self, other: Provisions) -> Provisions:
        return dataclasses.replace(
            self, requirements=tuple(sorted({*self.requirements, *other.requirements}))
        )

    def __str__(self) -> str:
        names = list(self.requirements)
        if self.git:
            names.append("the checkout's history")
        if self.shared_cxx:
            names.append("one C++ run time for all its libraries")
        return ", ".join(names) or "nothing more"


class BuildNeeds(Exception):
    """The build was not given what it needs, so it has no result."""

    def __init__(self, provisions: Provisions) -> None:
        self.provisions = provisions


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
    placements: tuple[Placement, ...]
    not_bundled: tuple[str, ...]
    waivers: tuple[Waiver, ...]
    in_git: bool
    git_history: History | None  # none if the build does not ask git
    # What the build is known to need. Each part is in the key through the input that provides it.
    provisions: Provisions = unkeyed()
    git_objects: tuple[Volume, ...] = unkeyed()
    caches: CompilerCaches | None = unkeyed()


@dataclass(frozen=True, kw_only=True)
class SdistInputs(BuildInputs):
    source: Snapshot
    package: str  # its folder among the sources
    nightly_day: str | None


@dataclass(frozen=True)
class Sdist:
    file: File
    name: str
    version: str
    has_native_sources: bool
    packed_tests: dict[str, str]  # the test files that it holds, with what they were
    had_network: bool = False
    checked: Checked = Checked()


@dataclass(frozen=True, kw_only=True)
class WheelInputs(BuildInputs):
    sdist: File
    version: str  # the sdist's
    checkout: Snapshot | None  # which answers for git, since an sdist has no history
    package: str  # its folder in that
    shares_cxx: bool


@dataclass(frozen=True)
class BuiltWheel:
    file: File
    libraries: list[File]  # which the build made outside the wheel, and the wheel needs
    build_requirements: dict[str, str]  # name -> version
    components: tuple[Component, ...] = ()
    used_modules: tuple[str, ...] = ()  # the Python files that the build did more with than copy
    system: str = ""  # a digest of the versions of the base system's packages
    had_network: bool = False
    checked: Checked = Checked()


@dataclass(frozen=True)
class _UnpackedSdist:
    sdist: File

    def write_to(self, destination: Path) -> None:
        with self.sdist.path.open("rb") as stream:
            sdists.unpack(stream, destination)


def has_native_sources(names: Iterable[str]) -> bool:
    return any(map(_NATIVE_SOURCE.match, names))


def _cache_variables(caches: CompilerCaches, sandbox: StepSandbox) -> dict[str, str]:
    variables = {"CCACHE_MAXSIZE": f"{caches.max_bytes // 1000}kB"}
    remote = caches.remote
    if isinstance(remote, Volume):
        remote = f"file:{sandbox.locate(remote)}"
    if remote:
        variables["CCACHE_REMOTE_STORAGE"] = remote if caches.writes_to_remote else f"{remote} read-only=true"
    return variables


def put_checkout(name: str, snapshot: Snapshot, inputs: BuildInputs, sandbox: StepSandbox) -> str:
    if inputs.git_history is None:
        return sandbox.put(name, snapshot)
    locations = {volume.folder: sandbox.locate(volume) for volume in inputs.git_objects}
    return sandbox.put(name, Checkout(snapshot, inputs.git_history, locations))


def _native_findings(sandbox: StepSandbox) -> list[Finding]:
    flags = sorted(set((sandbox.read(NATIVE_FLAGS_FILE) or "").splitlines()))
    remedy = (
        "Drop the flag, or end `build.flags` with `-march=x86-64`. For one kind of machine, waive `portable`."
    )
    return [Finding("portable", "", f"{flag} builds for this very processor", remedy) for flag in flags]


def _was_refused(sandbox: StepSandbox) -> bool:
    """A build that only tries a flag keeps the compiler's answer to itself, and fails for another reason."""
    return "wheelyard: error: " in sandbox.log.tail()


def call_backend(
    kind: str,
    package: str,
    inputs: BuildInputs,
    sandbox: StepSandbox,
    checkout: str | None = None,
    *,
    drafts: bool = False,
) -> list[Finding]:
    """Build in the folder `package`, which has been put. What is made is left in `out`."""
    given = inputs.provisions
    image, jobs = inputs.image, sandbox.allowance.jobs
    job_variables = dict.fromkeys(_JOB_VARIABLES, str(jobs)) | {"MAKEFLAGS": f"-j{jobs}"}
    # An sdist is built without it, since the version of a dirty checkout takes its date from it.
    env = {"SOURCE_DATE_EPOCH": str(sdists.EPOCH)} if kind == "wheel" else {}
    cache = None
    if inputs.caches:
        cache = sandbox.locate(inputs.caches.local)
        env = {**env, **_cache_variables(inputs.caches, sandbox)}
    job = BuildJob(
        kind=kind,
        package=package,
        backend=inputs.backend.name,
        backend_path=list(inputs.backend.path),
        installed_for_backend=list(given.requirements),
        config_settings={
            name: value if isinstance(value, str) else list(value)
            for name, value in inputs.backend.config_settings.items()
        },
        before=list(inputs.before),
        env=job_variables | dict(inputs.build_variables),
        prefixes=dict(image.prefixes),
        compilation=inputs.compilation,
        not_bundled=list(inputs.not_bundled),
        placements=list(inputs.placements),
        checkout=checkout,
        shares_cxx=given.shared_cxx,
        cache=cache,
        identities={
            "host": image.digests.get("gcc", image.foundation),
            "device": image.foundation,
            "image": image.tag,
            "environment": sha256_json([inputs.environment.fingerprint, image.digests["python"]]),
        },
    )
    sandbox.log.status(f"building the {kind}")
    sandbox.put_package(Path(pyproject_hooks.__file__).parent)
    ended = sandbox.run("build.run", job, env, or_shell=True)
    asked_git = inputs.in_git and sandbox.read(ASKED_GIT_FILE) is not None
    if asked_git and inputs.git_history is None:
        raise BuildNeeds(dataclasses.replace(given, git=True))
    native = _native_findings(sandbox)
    if native and ended.code and not inputs.compilation.allows_native and _was_refused(sandbox):
        raise BrokenClaim("portable", native[0].message, native[0].remedy)
    sandbox.check(ended)
    if more := sandbox.read(MORE_REQUIREMENTS_FILE):
        raise BuildNeeds(dataclasses.replace(given, requirements=tuple(sorted(json.loads(more)))))
    if kind == "wheel":  # a hint that no longer holds must not shape the wheel either
        shares_cxx = sandbox.read(SHARES_CXX_FILE) is not None
        if drafts:  # it has the history whenever an sdist's build would
            asked_git = given.git
        if (asked_git, shares_cxx) != (given.git, given.shared_cxx):
            raise BuildNeeds(dataclasses.replace(given, git=asked_git, shared_cxx=shares_cxx))
    if native and not inputs.compilation.allows_native:
        sandbox.log.line(f"note: {native[0].message}, so it was refused, and the build went on without it")
        return []
    return native


def _build_sdist(inputs: SdistInputs, sandbox: StepSandbox) -> Sdist:
    source = inputs.source
    put_checkout("src", source, inputs, sandbox)
    call_backend("sdist", f"src/{inputs.package}", inputs, sandbox)
    (built,) = sandbox.get("out", "out").files("*.tar.gz")
    with built.path.open("rb") as stream:
        sdist = sdists.normalize(stream, inputs.nightly_day)
    # By base name, since a backend may move files.
    packed = {PurePosixPath(member).name for member in sdist.members}
    packed_tests = [name for name in source.by_name_only if PurePosixPath(name).name in packed]
    pointers = lfs_findings("source", sdist.lfs_pointers)
    return Sdist(
        file=sandbox.new_file(sdist.file_name, sdist.content),
        name=sdist.name,
        version=sdist.version,
        has_native_sources=has_native_sources(sdist.members),
        packed_tests={valid_unicode(name): source.listing[name] for name in sorted(packed_tests)},
        had_network=sandbox.has_network,
        checked=apply_waivers(pointers, inputs.waivers),
    )


def _packed_test_changed(inputs: SdistInputs, sdist: Sdist) -> str | None:
    """A test file is in the key by its name alone, so that editing one builds nothing unless it is packed."""
    listing = {valid_unicode(name): signature for name, signature in inputs.source.listing.items()}
    changed = [name for name, signature in sdist.packed_tests.items() if listing[name] != signature]
    if not changed:
        return None
    return f"source changed: {abridged(changed, 3)}"


def _source_findings(version: str | None, wheel: File, sandbox: StepSandbox) -> Iterator[Finding]:
    for name in (sandbox.read(STALE_FILE) or "").splitlines():
        message = (
            "Cython generated it from an earlier version of its source, and the build compiled it as it is"
        )
        yield Finding(
            "source", name, message, "Generate it again, or add Cython to the build's requirements."
        )
    built = wheel.name.split("-")[1]
    with contextlib.suppress(InvalidVersion):  # which the audit reports
        if version and Version(built).release != Version(version).release:
            message = f"the sdist has version {version}, but a wheel that is built from it has {built}"
            yield Finding(
                "source", "", message, "Have the build read its version from PKG-INFO if there is one."
            )


def _build_wheel(inputs: WheelInputs, sandbox: StepSandbox) -> BuiltWheel:
    sandbox.put("src", _UnpackedSdist(inputs.sdist))
    checkout = None
    if inputs.checkout:
        checkout = posixpath.normpath(
            f"{put_checkout('checkout', inputs.checkout, inputs, sandbox)}/{inputs.package}"
        )
    return take_wheel(
        inputs, sandbox, call_backend("wheel", "src", inputs, sandbox, checkout), inputs.version
    )


def take_wheel(
    inputs: BuildInputs, sandbox: StepSandbox, findings: list[Finding], version: str | None
) -> BuiltWheel:
    """`version` is the sdist's."""
    made = sandbox.get("out", "out")
    (wheel,) = made.files("*.whl")
    return BuiltWheel(
        file=wheel,
        libraries=made.files("libraries/*"),
        components=tuple(each for fetched in inputs.downloads.values() for each in fetched.components),
        used_modules=tuple((sandbox.read(USED_MODULES_FILE) or "").splitlines()),
        system=sandbox.system_packages(),
        build_requirements=dict(sandbox.allowance.installed),
        had_network=sandbox.has_network,
        checked=apply_waivers([*findings, *_source_findings(version, wheel, sandbox)], inputs.waivers),
    )


def _compiled_objects(inputs: WheelInputs) -> CompiledObjects | None:
    if inputs.caches is None:
        return None
    project = inputs.sdist.name.partition("-")[0]
    return CompiledObjects(inputs.caches.local, (project, inputs.compilation.host_flags))


SDIST = Step(
    name="sdist",
    travels="for proofs",
    produce=_build_sdist,
    result_type=Sdist,
    outputs=lambda sdist: [sdist.file],
    failure=lambda sdist: sdist.checked.as_error(),
    why_outdated=_packed_test_changed,
)
WHEEL = Step(
    name="wheel",
    travels="for proofs",
    compiled_objects=_compiled_objects,
    produce=_build_wheel,
    result_type=BuiltWheel,
    failure=lambda built: built.checked.as_error(),
)
