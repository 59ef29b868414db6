"""Finds and reads the output folders that `merge` is given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelyard.errors import UsageError, WheelyardError
from wheelyard.report.model import FILE_NAME, Report, TargetResult, read_report
from wheelyard.testing.proof import listing
from wheelyard.testing.records import Recording, read_recording
from wheelyard.testing.results import UNTARGETED_FOLDER, judge, reached_tests, results_folder, shard_folders

_DEEPEST = 3  # below a folder that is given


class Part(NamedTuple):
    """What one output folder knows of one target."""

    folder: Path
    target: TargetResult | None  # none for `wheelyard pytest`
    recordings: list[Recording]
    objections: list[str]


def _search(folder: Path, out: Path, depth: int) -> Iterator[Path]:
    if any((folder / name).exists() for name in (FILE_NAME, UNTARGETED_FOLDER, "run.log")):
        yield folder
    elif depth:
        for child in sorted(folder.iterdir()):
            if child.is_dir() and child.resolve() != out:
                yield from _search(child, out, depth - 1)


def find_output_folders(given: Sequence[Path], out: Path) -> list[Path]:
    """A given folder in which none is found stands for itself, and fails when it is read."""
    folders = []
    for folder in given:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder", "Name the output folders of the shards.")
        folders += list(_search(folder, out.resolve(), _DEEPEST)) or [folder]
    if any(folder.resolve() == out.resolve() for folder in folders):
        raise UsageError(f"{out} is both merged and the place for the result", "Choose another with --out.")
    return folders


def _disagreements(report: Report, name: str, recordings: Sequence[Recording]) -> Iterator[str]:
    if any(each.damage for each in recordings):
        return
    tests = judge(recordings, merged=False).tests
    recorded = Counter((test.nodeid, test.outcome) for test in tests)
    reported = Counter((test.nodeid, test.outcome) for test in report.tests if test.target == name)
    if recorded.items() != reported.items():
        differing = sorted({nodeid for nodeid, _ in (recorded - reported) + (reported - recorded)})
        yield f"its {FILE_NAME} and its recorded results disagree on {listing(differing)}"


def _part(folder: Path, report: Report, target: TargetResult | None) -> Part:
    name = target.id if target else ""
    results = results_folder(folder, name)
    places = shard_folders(results) if target is None or reached_tests(target) else []
    owed = target is None or target.outcome == "partial" or any(test.target == name for test in report.tests)
    if owed and not places:
        places = [results]
    recordings = [read_recording(place) for place in places]
    objections = list(_disagreements(report, name, recordings)) if recordings else []
    for job in (each.job for each in recordings if each.job):
        if job.target != name:
            objections.append(f"shard {job.shard} is foreign: it tested {job.target or 'no target'}")
        elif target and job.wheel_sha256 != target.sha256:
            objections.append(f"shard {job.shard} is foreign: it ran another wheel than its report names")
    return Part(folder, target, recordings, [f"{folder}: {each}" for each in objections])


def read_parts(folder: Path) -> tuple[Report, list[Part]]:
    report = read_report(folder)
    for target in report.targets:
        if target.id in ("", ".", "..") or "/" in target.id or "\0" in target.id:
            raise WheelyardError(f"{folder / FILE_NAME} is damaged: {target.id!r} is no target's name")
    return report, [_part(folder, report, target) for target in report.targets] or [
        _part(folder, report, None)
    ]
