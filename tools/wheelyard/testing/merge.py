"""`wheelyard merge`: joins output folders, and gives each target the outcome that all its shards earn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from wheelyard import __version__
from wheelyard.errors import UsageError, WheelyardError
from wheelyard.files import copy_atomically, prepare_output_folder, remove_tree, sha256_file
from wheelyard.inside.wheelyard_runner import orders
from wheelyard.report.model import BUILD_FIELDS, FILE_NAME, Outcome, Report, Source, StepResult, TargetResult
from wheelyard.report.write import write_outputs
from wheelyard.testing.inputs import Part, find_output_folders, read_parts
from wheelyard.testing.proof import listing
from wheelyard.testing.records import Problem
from wheelyard.testing.results import SuiteResult, judge, results_folder

_Records = Sequence[tuple[Path, TargetResult]]


def merge(given: Sequence[Path], out: Path, expected: Sequence[str] = ()) -> Report:
    """The merged report, which is also written to `out` with all that a release needs."""
    folders = find_output_folders(given, out)
    merged = Report(ok=False, wheelyard=__version__)
    parts = _read_all(folders, merged)
    prepare_output_folder(out)
    (out / FILE_NAME).unlink(missing_ok=True)
    suites = {}
    for name, own in parts.items():
        suite = _join_results(own, results_folder(out, name))
        if suite:
            suites[name] = suite
            merged.tests += suite.tests
        if name:
            merged.targets.append(_join_target(own, suite, out, name in expected))
        elif suite:
            merged.problems += (each.message for each in suite.problems)
    for name in expected:
        if name not in parts:
            merged.targets.append(
                TargetResult(id=name, outcome="failed", detail="it is missing: no folder has it")
            )
    merged.ok = (
        not merged.problems
        and all(suite.ok for suite in suites.values())
        and all(target.outcome not in ("failed", "blocked") for target in merged.targets)
    )
    log = [*(f"merged {folder}" for folder in folders), *merged.problems]
    log += (f"{target.id}: {target.outcome} {target.detail}" for target in merged.targets)
    (out / "run.log").write_text("\n".join([*log, ""]), encoding="utf-8", errors="backslashreplace")
    write_outputs(merged, out, suites)
    return merged


def _read_all(folders: Sequence[Path], merged: Report) -> dict[str, list[Part]]:
    parts = defaultdict(list)
    sources: dict[Path, Source] = {}
    for folder in folders:
        try:
            report, found = read_parts(folder)
        except UsageError:
            raise
        except WheelyardError as error:
            merged.problems.append(error.cause)
            continue
        for part in found:
            parts[part.target.id if part.target else ""].append(part)
        if report.source:
            sources[folder] = report.source
        if report.targets:
            merged.notes += (note for note in report.notes if note not in merged.notes)
        if not report.ok and not _shows_why(report, found):
            merged.problems.append(
                f"the run in {folder} failed: {'; '.join(report.problems) or 'see its run.log'}"
            )
    if sources:
        commits = {source.commit: folder for folder, source in sources.items()}
        merged.source = Source(commit=next(iter(commits)), dirty=any(each.dirty for each in sources.values()))
        if len(commits) > 1:
            places = listing(
                f"{folder} ({(commit or 'no commit')[:12]})" for commit, folder in commits.items()
            )
            merged.problems.append(f"the folders come from different commits: {places}")
    return parts


def _shows_why(report: Report, parts: Sequence[Part]) -> bool:
    if report.targets:
        return any(target.outcome in ("failed", "blocked") for target in report.targets)
    return not all(judge(part.recordings, merged=False).ok for part in parts)


def _join_results(parts: Sequence[Part], destination: Path) -> SuiteResult | None:
    recordings = [recording for part in parts for recording in part.recordings]
    if not recordings:
        remove_tree(destination)
        return None
    recordings.sort(key=lambda each: each.job.shard.index if each.job else 0)
    suite = judge(recordings, merged=True)
    suite.problems += (Problem(message) for part in parts for message in part.objections)
    remove_tree(destination)
    for number, recording in enumerate(recordings, 1):
        for name in (orders.JOB_FILE, orders.RESULTS_FILE, orders.COVERAGE_FILE):
            if (recording.folder / name).is_file():
                copy_atomically(recording.folder / name, destination / f"shard-{number}" / name)
    return suite


def _join_target(parts: Sequence[Part], suite: SuiteResult | None, out: Path, expected: bool) -> TargetResult:
    records = [(part.folder, part.target) for part in parts if part.target]
    # The run that built the wheel knows the most about it.
    records.sort(
        key=lambda each: -sum(step.name != "test" and step.status != "skipped" for step in each[1].steps)
    )
    target = replace(records[0][1])
    for _, other in records[1:]:
        for field in (*BUILD_FIELDS, "vendor", "toolkit"):
            setattr(target, field, getattr(target, field) or getattr(other, field))
        target.images = other.images | target.images
    objections = [*_objections(records, suite), *_carry_files(target, records, out)]
    if expected and not suite and not any(step.name == "test" for _, each in records for step in each.steps):
        objections.append("it was built, but every shard of its tests is missing")
    target.steps = _join_steps(records, suite, out)
    target.outcome = _outcome(target, records, suite, objections)
    target.detail = "; ".join(objections) or (suite.summary if suite else target.detail)
    return target


def _objections(records: _Records, suite: SuiteResult | None) -> Iterator[str]:
    wheels = {target.sha256: folder for folder, target in records if target.sha256}
    if len(wheels) > 1:
        places = listing(f"{folder} ({digest[:12]})" for digest, folder in wheels.items())
        yield f"the folders hold different wheels: {places}"
    for folder, target in records:
        failed_steps = {step.name for step in target.steps if step.status == "failed"}
        told_by_suite = suite is not None and not suite.ok and failed_steps <= {"test"}
        if target.outcome == "blocked" or (target.outcome == "failed" and not told_by_suite):
            yield f"{target.outcome} in {folder}: {target.detail or 'see its run.log'}"
    if suite:
        yield from suite.reasons


def _outcome(
    target: TargetResult, records: _Records, suite: SuiteResult | None, objections: list[str]
) -> Outcome:
    outcomes = {each.outcome for _, each in records}
    if objections:
        return "blocked" if "blocked" in outcomes and outcomes <= {"blocked", "built"} else "failed"
    if suite:
        return "not-device-tested" if target.vendor and not suite.on_device else "proven"
    # A test command other than pytest leaves no results to join, and its own run has judged it.
    ranking: tuple[Outcome, ...] = ("proven", "not-device-tested", "built")
    return next(outcome for outcome in ranking if outcome in outcomes)


def _inside(folder: Path, relative: str) -> Path | None:
    path = Path(relative)
    if path.is_absolute() or ".." in path.parts or "\0" in relative:
        return None
    real = (folder / path).resolve()
    return real if real.is_relative_to(folder.resolve()) and real.is_file() else None


def _carry_files(target: TargetResult, records: _Records, out: Path) -> Iterator[str]:
    """Copy the target's files from whichever folder has them. Shards' folders often leave them out."""
    files = {each.path: each.sha256 for each in (*target.artifacts, target.sdist) if each}
    if target.wheel and target.sha256:
        files[target.wheel] = target.sha256
    for relative, digest in files.items():
        copies = [path for folder, _ in records if (path := _inside(folder, relative))]
        intact = next((path for path in copies if sha256_file(path) == digest), None)
        if intact:
            copy_atomically(intact, out / relative)
        elif copies:
            yield f"{copies[0]} does not have the SHA-256 in its report"


def _join_steps(records: _Records, suite: SuiteResult | None, out: Path) -> list[StepResult]:
    """The builder's steps, any other step that failed, and one test step that spans the shards'."""
    steps: dict[str, tuple[Path, StepResult]] = {}
    for folder, target in records:
        for step in target.steps:
            known = steps.get(step.name)
            if known is None or known[1].status == "skipped" or step.status == "failed":
                steps[step.name] = (folder, replace(step))
    for folder, step in steps.values():
        if step.log and (log := _inside(folder, step.log)):
            copy_atomically(log, out / step.log)
        else:
            step.log = None
    if suite and "test" in steps:
        test = steps["test"][1]
        ran = [step for _, each in records for step in each.steps if step.name == "test" and step.started]
        test.started = min((step.started for step in ran), default=0.0)
        test.seconds = max((step.started + step.seconds for step in ran), default=0.0) - test.started
        test.status = test.status if suite.ok else "failed"
        test.detail = suite.summary
    return [step for _, step in steps.values()]
