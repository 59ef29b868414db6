"""The sdist step and the wheel step. Both call the project's backend, behind the same compiler wrappers."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar, Literal

import pyproject_hooks
from packaging.version import InvalidVersion, Version

from wheelyard.audit.model import Finding
from wheelyard.audit.waiving import Checked, apply_waivers
from wheelyard.base.errors import BrokenClaim, WheelyardError
from wheelyard.base.files import sha256_json
from wheelyard.base.text import abridged, valid_unicode
from wheelyard.config.downloads import Component
from wheelyard.config.waivers import Waiver
from wheelyard.engines.diagnosis import CommandFailed, tells_of_no_network
from wheelyard.engines.protocol import Exit
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_steps.jobs import (
    ASKED_GIT_FILE,
    NATIVE_FLAGS_FILE,
    NOT_PACKED_FILE,
    PYPROJECT_FILE,
    READS_FILE,
    REQUIREMENTS_FILE,
    SHARES_CXX_FILE,
    STALE_FILE,
    BuildJob,
    Compilation,
    Placement,
)
from wheelyard.project import sdists
from wheelyard.project.history import Checkout, History
from wheelyard.project.package import BuildSystem, parse_build_system
from wheelyard.project.sources import Snapshot, digest_of_signature
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.files import File, lfs_findings
from wheelyard.run.steps.provisions import BuildNeeds, Provisions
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
    # A directory in `local`, where this target's build logs which cache entries it uses.
    journal: str = dataclasses.field(default_factory=lambda: f"tmp/journal-{uuid.uuid4().hex}")


@dataclass(frozen=True)
class Reads:
    """The source files that a build opened. It opened no others."""

    once: tuple[str, ...] = ()  # so if one of these is in the result unchanged, it was only copied
    used: tuple[str, ...] = ()  # the build did more with these than copy them


@dataclass(frozen=True)
class SourceLayout:
    """Where a build's sources lie in its sandbox."""

    package: str  # the package's directory, relative to the working directory
    prefix: str = ""  # what turns a path below `src` into the file's name in the checkout
    checkout: str | None = None  # the package's directory in a copy of the checkout that answers for git
    from_sdist: bool = False


@dataclass(frozen=True, kw_only=True)
class BuildInputs(SandboxInputs):
    kind: ClassVar[str] = "wheel"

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
    build_system: BuildSystem = unkeyed()
    git_objects: tuple[Volume, ...] = unkeyed()
    caches: CompilerCaches | None = unkeyed()

    def put_sources(self, sandbox: StepSandbox) -> SourceLayout:
        raise NotImplementedError

    def files_keyed_by_name(self) -> dict[str, str]:
        """Return the signatures of the source files whose content is not in the key."""
        return {}


@dataclass(frozen=True, kw_only=True)
class SdistInputs(BuildInputs):
    kind: ClassVar[str] = "sdist"

    source: Snapshot
    package: str  # its folder among the sources
    nightly_day: str | None

    def put_sources(self, sandbox: StepSandbox) -> SourceLayout:
        put_checkout("src", self.source, self, sandbox)
        return SourceLayout(f"src/{self.package}")

    def files_keyed_by_name(self) -> dict[str, str]:
        return {valid_unicode(name): self.source.listing[name] for name in self.source.by_name_only}


@dataclass(frozen=True)
class Requires:
    """What must be installed for a build, as the build itself sees it after `build.before`."""

    build_system: BuildSystem
    requirements: tuple[str, ...]  # that the backend asks for
    opened: dict[str, str]  # the signatures of the files that were opened and are keyed by name alone


@dataclass(frozen=True)
class Sdist:
    file: File
    name: str
    version: str
    has_native_sources: bool
    packed_tests: dict[str, str]  # the signatures of the test files that it holds or that its build opened
    had_network: bool = False
    checked: Checked = Checked()
    # Of the Python files, by their names in the checkout: `once` has those that it holds as they were.
    reads: Reads = Reads()


@dataclass(frozen=True, kw_only=True)
class WheelInputs(BuildInputs):
    sdist: File
    version: str  # the sdist's
    checkout: Snapshot | None  # which answers for git, since an sdist has no history
    package: str  # its folder in that
    shares_cxx: bool

    def put_sources(self, sandbox: StepSandbox) -> SourceLayout:
        sandbox.put("src", _UnpackedSdist(self.sdist))
        checkout = None
        if self.checkout:
            top = put_checkout("checkout", self.checkout, self, sandbox)
            checkout = posixpath.normpath(f"{top}/{self.package}")
        return SourceLayout("src", checkout=checkout, from_sdist=True)


@dataclass(frozen=True)
class BuiltWheel:
    file: File
    libraries: list[File]  # which the build made outside the wheel, and the wheel needs
    build_requirements: dict[str, str]  # name -> version
    components: tuple[Component, ...] = ()
    reads: Reads = Reads()  # of the Python files
    system: str = ""  # a digest of the versions of the base system's packages
    had_network: bool = False
    checked: Checked = Checked()


@dataclass(frozen=True)
class _UnpackedSdist:
    sdist: File

    def write_to(self, destination: Path) -> None:
        sdists.unpack(self.sdist.path, destination)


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


def _doing(inputs: BuildInputs) -> str:
    return f"building the {inputs.kind}"


def _run_backend(
    inputs: BuildInputs, sources: SourceLayout, asking: Literal["only", "first", "done"], sandbox: StepSandbox
) -> Exit:
    given, kind = inputs.provisions, inputs.kind
    image, jobs = inputs.image, sandbox.allowance.jobs
    job_variables = dict.fromkeys(_JOB_VARIABLES, str(jobs)) | {"MAKEFLAGS": f"-j{jobs}"}
    # An sdist is built without it, since the version of a dirty checkout takes its date from it.
    env = {"SOURCE_DATE_EPOCH": str(sdists.EPOCH)} if kind == "wheel" else {}
    cache = journal = None
    if inputs.caches:
        cache = sandbox.locate(inputs.caches.local)
        journal = f"{cache}/{inputs.caches.journal}"
        env = {**env, **_cache_variables(inputs.caches, sandbox)}
    job = BuildJob(
        kind=kind,
        package=sources.package,
        backend=inputs.backend.name,
        backend_path=list(inputs.backend.path),
        asking=asking,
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
        from_sdist=sources.from_sdist,
        fetches_downloads=given.fetches_downloads,
        checkout=sources.checkout,
        shares_cxx=given.shared_cxx,
        cache=cache,
        journal=journal,
        identities={
            "host": image.digests.get("gcc", image.foundation),
            "device": image.foundation,
            "image": image.tag,
            "environment": sha256_json([inputs.environment.fingerprint, image.digests["python"]]),
        },
    )
    sandbox.log.status(_doing(inputs))
    sandbox.put_package(Path(pyproject_hooks.__file__).parent)
    return sandbox.run("build.run", job, env, or_shell=True)


def _asked_git(inputs: BuildInputs, sandbox: StepSandbox) -> bool:
    """Return whether the build asked git for a version. If it had no history to ask, it must run again."""
    asked = inputs.in_git and sandbox.read(ASKED_GIT_FILE) is not None
    if asked and inputs.git_history is None:
        raise BuildNeeds(dataclasses.replace(inputs.provisions, git=True))
    return asked


def _build_system_seen(inputs: BuildInputs, sandbox: StepSandbox) -> BuildSystem:
    """Return the [build-system] table as it was after `build.before`."""
    text = sandbox.read(PYPROJECT_FILE)
    if text is None:  # the program ended before it came to the backend
        return inputs.build_system
    seen = parse_build_system(text)
    if inputs.kind == "sdist" and seen.packs_head and not inputs.build_system.packs_head:
        raise WheelyardError(
            f"`build.before` changes the build backend to {seen.backend}, "
            "whose sdist holds only committed files and so would not have that change",
            "Commit a pyproject.toml that names this backend.",
        )
    return seen


def _requirements_asked(sandbox: StepSandbox) -> tuple[str, ...]:
    return tuple(sorted(json.loads(sandbox.read(REQUIREMENTS_FILE) or "[]")))


def _reads(sources: SourceLayout, sandbox: StepSandbox) -> Reads:
    found = json.loads(sandbox.read(READS_FILE) or "")
    once, used = (tuple(sources.prefix + name for name in found[group]) for group in ("once", "used"))
    return Reads(once, used)


def _check_exit(ended: Exit, inputs: BuildInputs, sandbox: StepSandbox) -> None:
    """Raise the error that fits a failed build. One that lacked a download may deserve another try."""
    not_packed = (sandbox.read(NOT_PACKED_FILE) or "").splitlines() if ended.code else []
    # The log also has the earlier attempts, of which one may have failed for want of a network.
    wanted_network = tells_of_no_network(sandbox.log.tail().rpartition(f"{_doing(inputs)}\n")[2])
    if not_packed and wanted_network and not ended.timed_out:
        raise BuildNeeds(dataclasses.replace(inputs.provisions, fetches_downloads=True))
    try:
        sandbox.check(ended)
    except BrokenClaim as error:
        if error.claim == "offline" and not wanted_network:
            raise CommandFailed(f"{_doing(inputs)} failed with exit code {ended.code}") from error
        raise
    except CommandFailed as error:
        if not_packed:
            error.remedy = (
                f"The sdist does not hold the download at {abridged(not_packed, 3)}, so pip would not find "
                "it either. If the build needs it, have the backend pack it, for example with MANIFEST.in."
            )
        raise


def _ask(inputs: BuildInputs, sandbox: StepSandbox) -> Requires:
    sources = inputs.put_sources(sandbox)
    ended = _run_backend(inputs, sources, "only", sandbox)
    _asked_git(inputs, sandbox)
    build_system = _build_system_seen(inputs, sandbox)
    by_name = inputs.files_keyed_by_name()
    if ended.code and not ended.timed_out and build_system != inputs.build_system:
        return Requires(build_system, (), by_name)  # the wrong backend was asked, so its failure is no fault
    _check_exit(ended, inputs, sandbox)
    reads = _reads(sources, sandbox)
    names = map(valid_unicode, (*reads.once, *reads.used))
    opened = {name: by_name[name] for name in names if name in by_name}
    return Requires(build_system, _requirements_asked(sandbox), opened)


def call_backend(
    inputs: BuildInputs, sandbox: StepSandbox, *, drafts: bool = False
) -> tuple[list[Finding], Reads]:
    """Build an sdist or a wheel, which is left in `out`. Return the findings and what the build opened."""
    given = inputs.provisions
    sources = inputs.put_sources(sandbox)
    ended = _run_backend(inputs, sources, "done" if given.asks_backend else "first", sandbox)
    asked_git = _asked_git(inputs, sandbox)
    is_other_backend = _build_system_seen(inputs, sandbox) != inputs.build_system
    if is_other_backend and given.asks_backend:
        raise WheelyardError(
            "`build.before` leaves another [build-system] table each time that it runs",
            "Make its changes to pyproject.toml repeatable.",
        )
    if is_other_backend or (not given.asks_backend and _requirements_asked(sandbox)):
        raise BuildNeeds(dataclasses.replace(given, asks_backend=True))
    native = _native_findings(sandbox)
    if native and ended.code and not inputs.compilation.allows_native and _was_refused(sandbox):
        raise BrokenClaim("portable", native[0].message, native[0].remedy)
    _check_exit(ended, inputs, sandbox)
    # A hint that no longer holds must not shape the result.
    shares_cxx = sandbox.read(SHARES_CXX_FILE) is not None
    needs_git = given.git and (asked_git or drafts)  # a draft shares its hint with the wheel of an sdist
    if (needs_git, shares_cxx) != (given.git, given.shared_cxx):
        raise BuildNeeds(dataclasses.replace(given, git=needs_git, shared_cxx=shares_cxx))
    if native and not inputs.compilation.allows_native:
        sandbox.log.line(f"note: {native[0].message}, so it was refused, and the build went on without it")
        native = []
    return native, _reads(sources, sandbox)


def _python_reads_of_sdist(inputs: SdistInputs, reads: Reads, sdist: sdists.CanonicalSdist) -> Reads:
    """Sort the checkout's Python files into those that the sdist holds unchanged and those that shaped it."""
    prefix = f"{inputs.package}/".lstrip("/")
    packed = {prefix + member: digest for member, digest in sdist.python_digests.items()}
    listing = inputs.source.listing
    unchanged = {name for name in packed if digest_of_signature(listing.get(name, "")) == packed[name]}
    copied = unchanged.difference(reads.used)
    used = {*reads.once, *reads.used, *packed} - copied
    return Reads(tuple(sorted(copied)), tuple(sorted(filter(sdists.is_python, used))))


def _build_sdist(inputs: SdistInputs, sandbox: StepSandbox) -> Sdist:
    _, reads = call_backend(inputs, sandbox)
    (built,) = sandbox.get("out", "out").files("*.tar.gz")
    canonical = sandbox.new_file("sdist", b"").path
    sdist = sdists.normalize(built.path, canonical, inputs.nightly_day)
    # By base name, since a backend may move files.
    packed = {PurePosixPath(member).name for member in sdist.members}
    opened = {*reads.once, *reads.used}
    source = inputs.source
    packed_tests = [
        name for name in source.by_name_only if name in opened or PurePosixPath(name).name in packed
    ]
    pointers = lfs_findings("source", sdist.lfs_pointers)
    return Sdist(
        file=File(sdist.file_name, canonical),
        name=sdist.name,
        version=sdist.version,
        has_native_sources=has_native_sources(sdist.members),
        packed_tests={valid_unicode(name): source.listing[name] for name in sorted(packed_tests)},
        had_network=sandbox.has_network,
        checked=apply_waivers(pointers, inputs.waivers),
        reads=_python_reads_of_sdist(inputs, reads, sdist),
    )


def _changed_since(inputs: BuildInputs, signatures: Mapping[str, str]) -> str | None:
    """Say which of these files have changed. The key has only their names, so it cannot tell."""
    now = inputs.files_keyed_by_name()
    changed = [name for name, signature in signatures.items() if now.get(name) != signature]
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


def build_wheel(inputs: BuildInputs, sandbox: StepSandbox, version: str | None) -> BuiltWheel:
    """Build a wheel. `version` is the sdist's, or None for a draft, which has no sdist."""
    findings, reads = call_backend(inputs, sandbox, drafts=version is None)
    made = sandbox.get("out", "out")
    (wheel,) = made.files("*.whl")
    return BuiltWheel(
        file=wheel,
        libraries=made.files("libraries/*"),
        components=tuple(each for fetched in inputs.downloads.values() for each in fetched.components),
        reads=Reads(tuple(filter(sdists.is_python, reads.once)), tuple(filter(sdists.is_python, reads.used))),
        system=sandbox.system_packages(),
        build_requirements=dict(sandbox.allowance.installed),
        had_network=sandbox.has_network,
        checked=apply_waivers([*findings, *_source_findings(version, wheel, sandbox)], inputs.waivers),
    )


def _compiled_objects(inputs: WheelInputs) -> CompiledObjects | None:
    if inputs.caches is None:
        return None
    project = inputs.sdist.name.partition("-")[0]
    return CompiledObjects(
        inputs.caches.local, (project, inputs.compilation.host_flags), inputs.caches.journal
    )


REQUIRES: Step[BuildInputs, Requires] = Step(
    name="requires",
    travels="for proofs",
    produce=_ask,
    result_type=Requires,
    why_outdated=lambda inputs, requires: _changed_since(inputs, requires.opened),
)
SDIST: Step[SdistInputs, Sdist] = Step(
    name="sdist",
    travels="for proofs",
    produce=_build_sdist,
    result_type=Sdist,
    outputs=lambda sdist: [sdist.file],
    failure=lambda sdist: sdist.checked.as_error(),
    why_outdated=lambda inputs, sdist: _changed_since(inputs, sdist.packed_tests),
)
WHEEL: Step[WheelInputs, BuiltWheel] = Step(
    name="wheel",
    travels="for proofs",
    compiled_objects=_compiled_objects,
    produce=lambda inputs, sandbox: build_wheel(inputs, sandbox, inputs.version),
    result_type=BuiltWheel,
    failure=lambda built: built.checked.as_error(),
)
