"""One run of a test suite, or of a shard of it, as the supervisor is told of it.

job = Job(paths=("tests",), target="py311-cpu", ...)
install(requirements(job))
write_job(job, results)
run(command(python, inside, results))    # in the folder that holds the tests; its output is the log
suite = wheelyard.testing.results.read_results(results)
"""

from __future__ import annotations

import re
from pathlib import Path, PurePath

import msgspec

from wheelyard.errors import UsageError
from wheelyard.files import write_atomically
from wheelyard.inside.wheelyard_runner import orders
from wheelyard.testing.timings import FileTiming

MOST_SHARDS = 4096


class Shard(msgspec.Struct, frozen=True):
    index: int = 1  # from 1
    count: int = 1

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class Job(msgspec.Struct, frozen=True, kw_only=True):
    args: tuple[str, ...] = ()  # for pytest
    paths: tuple[str, ...] = ()  # for pytest too, after `args`; relative to the working folder
    shard: Shard = Shard()
    workers: int = 0  # 1: no xdist; 0: as pytest's own `-n` says, which is none by default
    timeout: float | None = None  # seconds, for each test
    retries: int = 0
    collect_all: bool = False
    gpu: tuple[str, ...] = ()  # paths, node ids or globs that need a device; "." is the whole suite
    vendor: str | None = None  # "cuda" or "rocm"
    devices: tuple[
        str, ...
    ] = ()  # indices or UUIDs as the test process sees them; none: GPU tests do not run
    workers_per_device: int = 4
    require_device: bool = False
    timings: dict[str, FileTiming] = {}  # from `timings.read_timings(path, variant)`; only shards use them
    coverage: dict[str, str] = {}  # what to measure: import name -> its folder or file in the repository
    target: str = ""
    variant: str = ""
    wheel_sha256: str | None = None
    bats: str | None = None  # the program (see `bats.fetch_bats`); by default the one on PATH
    wheel_modules: tuple[str, ...] = ()  # top-level names that may be imported only from site-packages
    forbidden_folders: tuple[str, ...] = ()  # nothing may be imported from these, bar the environment itself


class JobFile(msgspec.Struct):
    format: int
    job: Job


def parse_shard(text: str) -> Shard:
    """`I/N`, as `--shard` takes it."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        raise UsageError(
            f"`{text}` is not a shard",
            f"Write I/N, such as 2/4: I counts from 1 to N, and N is at most {MOST_SHARDS}.",
        )
    return Shard(int(found[1]), int(found[2]))


def requirements(job: Job) -> list[str]:
    """What the test environment needs from PyPI to run `job`."""
    needed = ["pytest>=8"]
    if job.workers > 1 or any(re.fullmatch(r"-n.*|--numprocesses(=.*)?", arg) for arg in job.args):
        needed.append("pytest-xdist>=3.6")
    if job.coverage:
        needed.append("coverage[toml]>=7.4")
    return needed


def write_job(job: Job, results: Path) -> None:
    """Make `results` the results folder of `job`, removing the results of any earlier one."""
    for name in (orders.RESULTS_FILE, orders.COVERAGE_FILE):
        (results / name).unlink(missing_ok=True)
    if job.shard.count == 1:
        job = msgspec.structs.replace(job, timings={})
    try:
        content = msgspec.json.encode(JobFile(orders.FORMAT, job))
    except UnicodeEncodeError as error:
        raise UsageError(
            f"an argument is not valid UTF-8: {error.object!r}", "Name a folder above it."
        ) from error
    write_atomically(results / orders.JOB_FILE, content)


def command(python: str | PurePath, inside: str | PurePath, results: str | PurePath) -> list[str]:
    """The supervisor's argv, given paths as its environment sees them. It needs a writable TMPDIR.

    On SIGINT or SIGTERM it ends its tests and exits 130 within 2 s. Take the verdict from `read_results`,
    whatever the exit code: that also explains a supervisor that was killed or never started.
    """
    return [str(python), f"{inside}/wheelyard_runner", "supervise", str(results)]
