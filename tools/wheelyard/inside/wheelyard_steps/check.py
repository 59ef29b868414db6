"""Installs a wheel, shows that its libraries load, and hands over to its tests."""

from __future__ import annotations

import os
from pathlib import Path

from .common import StepError, activate, ask, call, phase, prepend, run_before
from .jobs import TESTING
from .jobs import CheckJob as Job
from .load import NEEDS_DRIVER

__all__ = ["Job", "run"]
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


def _load_libraries(work: Path, job: Job) -> None:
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


def run(work: Path, job: Job) -> None:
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
        if job.must_load:
            raise
    phase(work, TESTING)
    os.chdir(work / job.folder)
    os.execvp(job.argv[0], job.argv)
