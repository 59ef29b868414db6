"""Installs a wheel, shows that its libraries load, and hands over to its tests."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .common import StepError, activate, ask, call, hand_over, phase, prepend, run_before
from .jobs import TESTS_BEGAN_FILE, TestJob
from .load import NEEDS_DRIVER

_RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}


def _sanitize(sanitizers: list[str]) -> None:
    """Python was not built with the sanitizers, so their run time has to be in the process before it."""
    compiler = os.environ.get("CC", "cc").split()
    runtimes = [
        ask(*compiler, f"-print-file-name={_RUNTIMES[name]}") for name in sanitizers if name in _RUNTIMES
    ]
    prepend("LD_LIBRARY_PATH", [Path(ask(*compiler, "-print-file-name=libubsan.so")).resolve().parent])
    prepend("LD_PRELOAD", runtimes)
    os.environ.setdefault("ASAN_OPTIONS", "detect_leaks=0:allocator_may_return_null=1:abort_on_error=1")
    os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1:abort_on_error=1")
    os.environ.setdefault("TSAN_OPTIONS", "halt_on_error=1:allocator_may_return_null=1:die_after_fork=0")


def _load_libraries(work: Path, job: TestJob) -> None:
    phase(work, "loading the wheel's native libraries")
    script = str(Path(__file__).with_name("load.py"))
    argv = [f"{work}/env/bin/python", script, job.distribution, *job.external_packages]
    try:
        call(argv)
    except StepError as error:
        if error.code != NEEDS_DRIVER or not job.driver_stub:
            raise
        print("using the driver's stub, which loads and finds no device", flush=True)
        (work / "stubs").mkdir()
        (work / "stubs/libcuda.so.1").symlink_to(job.driver_stub)
        prepend("LD_LIBRARY_PATH", [work / "stubs"])
        call(argv)


def run(work: Path, fields: dict[str, Any], shell: list[str] | None) -> None:
    job = TestJob(**fields)
    (work / job.folder).mkdir(parents=True, exist_ok=True)
    activate(work, job.env)
    phase(work, "installing the wheel")
    options = ["--no-deps", "--offline", "--no-cache", "--no-config", "--reinstall"]
    call(["uv", "pip", "install", "--python", "env", *options, job.wheel])
    run_before(work, job.before, work / job.folder)
    if job.sanitizers:
        _sanitize(job.sanitizers)
    try:
        _load_libraries(work, job)
    except StepError:
        if not shell:  # a shell is wanted most when a library does not load
            raise
    phase(work, "running the tests")
    (work / TESTS_BEGAN_FILE).touch()
    hand_over(shell or job.argv, work / job.folder)
