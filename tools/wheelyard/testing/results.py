"""The verdict on a results folder.

A results folder holds `job.json`, `results.jsonl` and perhaps `coverage.json`, and can be copied anywhere.
One that `merge` made holds such a folder for each shard instead, as `shard-I`.
"""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from wheelyard import errors
from wheelyard.inside.wheelyard_runner import orders
from wheelyard.report.model import TargetResult, TestResult
from wheelyard.testing.proof import listing, prove_whole
from wheelyard.testing.records import Problem, Recording, Result, read_recording

# Where an output folder keeps results: `<target>/tests/`, and for `wheelyard pytest`, which has no target:
UNTARGETED_FOLDER = "pytest-results"
_OUTCOMES = ("passed", "failed", "error", "flaky", "skipped", "xfailed", "xpassed", "not-run")


class SuiteResult(msgspec.Struct, kw_only=True):
    tests: list[TestResult]
    problems: list[Problem]  # what is wrong besides failed tests
    gpu_ran: int  # GPU tests that were called on a device, and not skipped
    gpu_not_run: int  # GPU tests that had no device, or were skipped
    whole: bool  # false for one shard of several, which only `merge` can judge
    interrupted: bool
    recordings: list[Recording]

    @property
    def failures(self) -> list[TestResult]:
        return [test for test in self.tests if test.outcome in ("failed", "error")]

    @property
    def ok(self) -> bool:
        return not (self.problems or self.failures)

    @property
    def reasons(self) -> list[str]:
        """Why it is not ok, a sentence each."""
        failed = [test.nodeid for test in self.failures]
        return [each.message for each in self.problems] + [f"failed: {listing(failed)}"] * bool(failed)

    @property
    def cacheable(self) -> bool:
        return self.ok and not any(test.outcome == "flaky" for test in self.tests)

    @property
    def on_device(self) -> bool:
        """Whether GPU tests ran, and none was left out for want of a device."""
        every = (result for each in self.recordings for result in (*each.collectors, *each.results))
        return self.gpu_ran > 0 and not any(result.no_device for result in every)

    @property
    def summary(self) -> str:
        """Such as `120 passed, 2 skipped, 14 not-run`."""
        return summarize(self.tests)

    @property
    def exit_code(self) -> int:
        kinds = {each.kind for each in self.problems}
        if self.interrupted:
            return errors.EXIT_INTERRUPTED
        if "environment" in kinds:
            return errors.EXIT_ENVIRONMENT
        if "usage" in kinds:
            return errors.EXIT_USAGE
        return errors.EXIT_OK if self.ok else errors.EXIT_FAILED


def summarize(tests: Iterable[TestResult]) -> str:
    counts: Counter[str] = Counter(test.outcome for test in tests)
    return ", ".join(f"{counts[name]} {name}" for name in _OUTCOMES if name in counts) or "no tests"


def results_folder(out: Path, target: str) -> Path:
    return out / target / "tests" if target else out / UNTARGETED_FOLDER


def reached_tests(target: TargetResult) -> bool:
    """If it did not, any results in its folder are an earlier run's."""
    tested = any(step.name == "test" and step.status != "skipped" for step in target.steps)
    return tested or target.outcome in ("partial", "proven", "not-device-tested")


def shard_folders(folder: Path) -> list[Path]:
    """The folders that hold one supervisor's results each; none if no tests were run."""
    if (folder / orders.JOB_FILE).exists():
        return [folder]
    return sorted(folder.glob("shard-*"), key=lambda path: (len(path.name), path.name))


def read_results(folder: Path) -> SuiteResult:
    """Missing or damaged results give a result that is not ok, and no exception."""
    folders = shard_folders(folder) or [folder]
    return judge([read_recording(each) for each in folders], merged=folders != [folder])


def judge(recordings: Sequence[Recording], merged: bool) -> SuiteResult:
    """With `merged`, the recordings must be all the shards of one suite."""
    jobs = [each.job for each in recordings if each.job]
    suite = SuiteResult(
        tests=[],
        problems=[],
        gpu_ran=0,
        gpu_not_run=0,
        whole=merged or all(job.shard.count == 1 for job in jobs),
        interrupted=not merged and any(each.end and each.end.interrupted for each in recordings),
        recordings=list(recordings),
    )
    collectors: set[tuple[str, str]] = set()
    for recording in recordings:
        for problem in _account(recording, suite, collectors):
            where = f"shard {recording.job.shard}: " if recording.job else f"{recording.folder}: "
            suite.problems.append(msgspec.structs.replace(problem, message=where * merged + problem.message))
    if merged:
        suite.problems += map(Problem, prove_whole(recordings))
    if suite.whole and suite.ok and not any(_has_tests(each) for each in recordings):
        suite.problems.append(Problem("no tests were collected; check the paths, and any -k or -m"))
    if any(job.require_device and not job.devices for job in jobs):
        suite.problems.append(Problem("a GPU is required, and none is visible"))
    elif any(job.require_device for job in jobs) and suite.whole and not suite.gpu_ran:
        why = "all were skipped" if suite.gpu_not_run else "none is marked `gpu` or named as needing a GPU"
        suite.problems.append(Problem(f"a GPU is required, and no GPU test ran: {why}"))
    return suite


def _has_tests(recording: Recording) -> bool:
    collected = recording.collection and recording.collection.tests
    return bool(collected) or any(each.no_device for each in recording.collectors)


def _test(result: Result, target: str, root: str) -> TestResult:
    troubled = result.outcome in ("failed", "error", "flaky")
    return TestResult(
        nodeid=result.key.partition("\0")[0] or result.file,
        outcome=result.outcome,
        target=target,
        seconds=result.seconds,
        message=result.message,
        details=result.details,
        file=posixpath.normpath(f"{root}/{result.file}") if troubled else "",
        line=result.line,
    )


def _account(recording: Recording, suite: SuiteResult, collectors: set[tuple[str, str]]) -> Iterator[Problem]:
    """Add one shard's tests to the suite, each exactly once, and give what is wrong with the shard."""
    target = recording.job.target if recording.job else ""
    root = recording.collection.root if recording.collection else "."
    reason = recording.end.reason if recording.end else "the test runner did not finish"
    yield from recording.problems
    if recording.damage:
        yield Problem(recording.damage)
    for collector in {(each.file, each.key): each for each in recording.collectors}.values():
        if (
            collector.file,
            collector.key,
        ) not in collectors:  # a file that kills pytest does so in each shard
            collectors.add((collector.file, collector.key))
            suite.tests.append(_test(collector, target, root))
            suite.gpu_not_run += collector.gpu
    results: dict[tuple[str, str], Result] = {}
    for result in recording.results:
        earlier = results.get((result.file, result.key))
        if earlier and earlier.attempt >= result.attempt:
            yield Problem(f"{result.key} has more than one result")
        else:
            results[result.file, result.key] = result
    unfinished = []
    for file, key, _, gpu in recording.collection.tests if recording.collection else ():
        found = results.pop((file, key), None)
        result = found or Result(file, key, "not-run", message=reason)
        suite.tests.append(_test(result, target, root))
        if result.outcome == "not-run" and not result.no_device:
            unfinished.append(key)
        if gpu:
            ran = result.outcome not in ("not-run", "skipped", "xfailed", "error")
            suite.gpu_ran += ran
            suite.gpu_not_run += not ran
    if results:
        suite.tests += (_test(result, target, root) for result in results.values())
        yield Problem(f"results of tests that were not collected: {listing(key for _, key in results)}")
    if unfinished:
        yield Problem(f"{len(unfinished)} did not run ({reason or 'not called'}): {listing(unfinished)}")
    elif recording.end and recording.end.interrupted:
        yield Problem(reason)
    elif not (recording.collection or recording.problems or recording.damage):
        yield Problem("pytest ended before it had collected the tests")
