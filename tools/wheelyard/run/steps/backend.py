"""Calls the project's backend in a sandbox, and reads what the call revealed about the build."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pyproject_hooks

from wheelyard.audit.model import Finding
from wheelyard.base.errors import BrokenClaim, WheelyardError
from wheelyard.base.files import sha256_json
from wheelyard.base.text import abridged, valid_unicode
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
    BuildJob,
)
from wheelyard.project import sdists
from wheelyard.project.package import BuildSystem, parse_build_system
from wheelyard.run.steps.provisions import BuildNeeds
from wheelyard.run.steps.sandbox import StepSandbox

if TYPE_CHECKING:
    from wheelyard.run.steps.build import BuildInputs, CompilerCaches

_JOB_VARIABLES = (
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "MAX_JOBS",
    "NPY_NUM_BUILD_JOBS",
    "CARGO_BUILD_JOBS",
    "MESON_NUM_PROCESSES",
)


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


@dataclass(frozen=True)
class Requires:
    """What must be installed for a build, as the build itself sees it after `build.before`."""

    build_system: BuildSystem
    requirements: tuple[str, ...]  # that the backend asks for
    opened: dict[str, str]  # the signatures of the files that were opened and are keyed by name alone


def _cache_variables(caches: CompilerCaches, sandbox: StepSandbox) -> dict[str, str]:
    variables = {"CCACHE_MAXSIZE": f"{caches.max_bytes // 1000}kB"}
    remote = caches.remote
    if isinstance(remote, Volume):
        remote = f"file:{sandbox.locate(remote)}"
    if remote:
        variables["CCACHE_REMOTE_STORAGE"] = remote if caches.writes_to_remote else f"{remote} read-only=true"
    return variables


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


def ask_backend(inputs: BuildInputs, sandbox: StepSandbox) -> Requires:
    """Run `build.before`, and ask the backend what it requires. Nothing is built."""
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
