"""What the harness tells each step. All paths are as the step sees them."""

from __future__ import annotations

from dataclasses import dataclass

JOB_FILE = "job.json"
GATE_FILE = "gate"  # a program that was started early waits for a lock on it, and removes it if it goes on
# The backend needs requirements that are not installed, and has listed them in MORE_REQUIREMENTS_FILE.
NEEDS_MORE = 75
MORE_REQUIREMENTS_FILE = "more-requirements.json"
PHASE_FILE = "phase.txt"  # what the step was doing, for the message if it fails
TESTING = "running the tests"
FIXED_WORK = "/wheelyard/work"  # the working folder in a container, and in every binary


@dataclass(frozen=True)
class EnvironmentJob:
    python: str
    requirements: list[str]
    constraints: list[str]
    overrides: list[str]
    options: list[str]  # for uv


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
    vendor: str | None
    archs_to_check: list[str]
    default_arch_flags: list[str]
    seeds_nvcc: bool
    flags: dict[str, list[str]]  # by file pattern
    common_flags: list[str]
    host_flags: list[str]  # for C and C++ only, when compiling and when linking
    link_flags: list[str]
    static_cxx: bool
    not_bundled: list[str]
    cache: str | None  # the compiler cache's folder
    identities: dict[str, str]  # digests of the "host" and "device" compilers, and of the "environment"
    shell: list[str] | None  # to run in place of the backend


@dataclass(frozen=True)
class RepairJob:
    built: str  # a copy of the wheel step's result
    prefixes: dict[str, str]
    policy: str
    not_bundled: list[str]
    strip: bool
    name: str
    version: str
    cache: str | None  # the compiler cache's folder


@dataclass(frozen=True)
class CheckJob:
    wheel: str
    folder: str  # where the tests run, relative to the working folder
    distribution: str
    external_packages: list[str]
    driver_stub: str | None
    sanitizers: list[str]
    before: list[str]
    env: dict[str, str]
    argv: list[str]
    must_load: bool  # false for a shell, which is wanted most when a library does not load
