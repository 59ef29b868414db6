"""One run of a test suite, or of a shard of it, as the supervisor is told of it in `job.json`."""

from __future__ import annotations

import re
from pathlib import PurePath

import msgspec

from wheelyard.base.errors import UsageError
from wheelyard.inside.wheelyard_runner import orders
from wheelyard.results.timings import FileTiming

MOST_SHARDS = 4096


class Shard(msgspec.Struct, frozen=True):
    index: int = 1  # from 1
    count: int = 1

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class SuiteJob(msgspec.Struct, frozen=True, kw_only=True):
    args: tuple[str, ...] = ()  # for pytest
    paths: tuple[str, ...] = ()  # for pytest too, after `args`; relative to the working folder
    shard: Shard = Shard()
    workers: int = 0  # 1: no xdist; 0: as pytest's own `-n` says, which is none by default
    timeout: float | None = None  # seconds, for each test
    retries: int = 0
    collect_all: bool = False
    gpu: tuple[str, ...] = ()  # paths, node ids or globs that need a device; "." is the whole suite
    vendor: str | None = None  # "cuda" or "rocm"
    # Indices or UUIDs, as the test process sees them. With none, GPU tests do not run.
    devices: tuple[str, ...] = ()
    workers_per_device: int = 4
    require_device: bool = False
    must_open_device: bool = False  # or else it is enough that GPU tests ran where there was one
    timings: dict[str, FileTiming] = {}  # from `timings.read_timings(path, variant)`; only shards use them
    coverage: dict[str, str] = {}  # what to measure: import name -> its folder or file in the repository
    target: str = ""
    variant: str = ""
    wheel_sha256: str | None = None
    bats: str | None = None  # the program; by default the one on PATH
    wheel_modules: tuple[str, ...] = ()  # top-level names that may be imported only from site-packages
    # The last of `args`, which came from the command line and not from the settings. Written only if set.
    given_args: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    first: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET  # files whose tests run ahead of the others

    def with_given_args(self, args: tuple[str, ...]) -> SuiteJob:
        """Such a job runs what its caller chose, and never counts as the whole suite."""
        if not args:
            return self
        return msgspec.structs.replace(self, args=(*self.args, *args), given_args=args)


class JobFile(msgspec.Struct):
    format: int
    job: SuiteJob


def parse_shard(text: str) -> Shard:
    """`I/N`, as `--shard` takes it."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        raise UsageError(
            f"`{text}` is not a shard",
            f"Write I/N, such as 2/4: I counts from 1 to N, and N is at most {MOST_SHARDS}.",
        )
    return Shard(int(found[1]), int(found[2]))


def runner_requirements(job: SuiteJob) -> list[str]:
    """What the test environment needs from PyPI to run `job`."""
    needed = ["pytest>=8"]
    if job.workers > 1 or any(re.fullmatch(r"-n.*|--numprocesses(=.*)?", arg) for arg in job.args):
        needed.append("pytest-xdist>=3.6")
    if job.coverage:
        needed.append("coverage[toml]>=7.4")
    return needed


def encode_job(job: SuiteJob) -> bytes:
    if job.shard.count == 1:
        job = msgspec.structs.replace(job, timings={})
    try:
        return msgspec.json.encode(JobFile(orders.FORMAT, job))
    except UnicodeEncodeError as error:
        raise UsageError(
            f"an argument is not valid UTF-8: {error.object!r}", "Name a folder above it."
        ) from error


def supervisor_command(python: str | PurePath, inside: str | PurePath, results: str | PurePath) -> list[str]:
    """The supervisor's argv, given paths as its environment sees them. It needs a writable TMPDIR.

    On SIGINT or SIGTERM it ends its tests and exits 130 within 2 s. Take the verdict from `read_results`,
    whatever the exit code: that also explains a supervisor that was killed or never started.
    """
    return [str(python), f"{inside}/wheelyard_runner", "supervise", str(results)]
