"""What the harness tells each program, and the files in which a program answers. Both sides import this.

Every path in a job is one that the program sees.
"""

from __future__ import annotations

from dataclasses import dataclass

FIXED_WORK = "/wheelyard/work"  # the working folder in a container, and in every binary

# In the working folder:
JOB_FILE = "job.json"
PHASE_FILE = "phase.txt"  # what the program was doing, for the message if it fails
ERROR_FILE = "error.json"  # a cause and a remedy, where the program knows them
MORE_REQUIREMENTS_FILE = "more-requirements.json"  # the backend needs these first, so nothing was built
TESTS_BEGAN_FILE = "tests-began"  # from here on the exit code is the tests' own


@dataclass(frozen=True)
class ResolveJob:
    python: str
    requirements: list[str]
    constraints: list[str]
    overrides: list[str]
    uv_options: list[str]


@dataclass(frozen=True)
class InstallJob:
    python: str
    pins: list[str]
    uv_options: list[str]


@dataclass(frozen=True)
class Compilation:
    """What the compiler wrappers do."""

    vendor: str | None
    archs_to_check: list[str]
    default_arch_flags: list[str]
    seeds_nvcc: bool
    file_flags: list[tuple[str, list[str]]]  # by file pattern, in order
    common_flags: list[str]
    host_flags: list[str]  # for C and C++ only, when compiling and when linking
    link_flags: list[str]
    static_cxx: bool


@dataclass(frozen=True)
class BuildJob:
    kind: str  # "sdist" or "wheel"
    package: str  # relative to the working folder
    backend: str
    backend_path: list[str]
    installed_for_backend: list[str]
    config_settings: dict[str, str | list[str]]
    before: list[str]
    env: dict[str, str]
    prefixes: dict[str, str]
    compilation: Compilation
    not_bundled: list[str]
    cache: str | None  # the compiler cache's folder
    identities: dict[str, str]  # digests of the "host" and "device" compilers, and of the "environment"


@dataclass(frozen=True)
class RepairJob:
    wheel: str
    libraries: str  # the folder of those that the build made, and that the wheel needs
    prefixes: dict[str, str]
    policy: str
    not_bundled: list[str]
    strip: bool
    name: str
    version: str
    stem: str  # how its file name and its .dist-info folder start
    artifacts: list[str]


@dataclass(frozen=True)
class TestJob:
    wheel: str
    folder: str  # where the tests run, relative to the working folder
    distribution: str
    external_packages: list[str]
    driver_stub: str | None
    sanitizers: list[str]
    before: list[str]
    env: dict[str, str]
    argv: list[str]
