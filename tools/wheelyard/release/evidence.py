"""Decides from the reports of one or many jobs which wheels were proven, and refuses the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelyard.errors import WheelyardError
from wheelyard.files import sha256_file
from wheelyard.release.manifest import refuse
from wheelyard.report.model import Artifact, Report, TargetResult, read_report

_WHOLE = ("proven", "not-device-tested")
# From the profiles that the outputs were built with to the ids of the targets that must be among them.
Expectation = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class ProvenTarget:
    """The job that built a wheel and the one that passed its tests may have had different folders."""

    build: TargetResult
    folder: Path
    wheel: Path
    outcome: str
    tests: dict[str, int]


@dataclass(frozen=True)
class Evidence:
    commit: str | None
    targets: tuple[ProvenTarget, ...]


@dataclass(frozen=True)
class _Mention:
    """What one report says of one target."""

    folder: Path
    report: Report
    target: TargetResult

    @property
    def wheel(self) -> Path | None:
        path = inside(self.folder, self.target.wheel) if self.target.wheel else None
        return path if path and path.is_file() else None

    @property
    def test_counts(self) -> dict[str, int]:
        owners = (self.target.id, "") if len(self.report.targets) == 1 else (self.target.id,)
        return dict(sorted(Counter(str(t.outcome) for t in self.report.tests if t.target in owners).items()))


def inside(folder: Path, relative: str) -> Path:
    """A report may come from another machine, so it must not make us publish a file of this one."""
    path = folder / relative
    if "\0" in relative or not path.resolve().is_relative_to(folder.resolve()):
        raise WheelyardError(
            f"the report in {folder} names {relative!r}, which is outside that folder",
            "Run the job that wrote it again.",
        )
    return path


def checked_path(folder: Path, artifact: Artifact) -> Path:
    path = inside(folder, artifact.path)
    if not path.is_file() or sha256_file(path) != artifact.sha256:
        state = "is not the file that was built" if path.is_file() else "is missing"
        raise WheelyardError(f"{path} {state}", "Fetch the whole output folder of its job again.")
    return path


def _report_problems(folder: Path, report: Report) -> list[str]:
    problems = []
    if report.source and report.source.dirty:
        problems.append(f"{folder} was built from a dirty tree; commit the changes and run again")
    if broken := [test.nodeid for test in report.tests if test.outcome in ("failed", "error")]:
        problems.append(f"{folder} has {len(broken)} failed tests, such as {broken[0]}")
    elif not report.ok:
        problems.append(f"{folder} is from a run that failed or was interrupted")
    if not report.targets:
        problems.append(f"{folder} is from a run that had no target")
    return problems


def _test_problem(mentions: list[_Mention], allow_untested_devices: bool) -> str | None:
    outcomes = {mention.target.outcome for mention in mentions}
    for mention in mentions:
        if mention.target.outcome in ("failed", "blocked"):
            return f"its outcome in {mention.folder} is `{mention.target.outcome}`"
    if "proven" in outcomes or ("not-device-tested" in outcomes and allow_untested_devices):
        return None
    if "not-device-tested" in outcomes:
        return (
            "it is `not-device-tested`; test it on a GPU, or accept that with --allow-untested-devices "
            "(the setting `release.allow-untested-devices`)"
        )
    if "partial" in outcomes:
        return "its test run is incomplete; give all shards to `wheelyard merge` and add its output folder"
    return "it was built but not tested; add the output folder of its test run"


def _prove(mentions: list[_Mention], allow_untested_devices: bool) -> ProvenTarget | str:
    """The proof, or what stands in its way."""
    if problem := _test_problem(mentions, allow_untested_devices):
        return problem
    whole = [mention for mention in mentions if mention.target.outcome in _WHOLE]
    tested = min(whole, key=lambda mention: _WHOLE.index(mention.target.outcome))
    holders = [(mention, wheel) for mention in mentions if (wheel := mention.wheel)]
    if not holders:
        return "its wheel is missing from these folders; add the output folder of its build"
    for _, wheel in holders:
        if (found := sha256_file(wheel)) != tested.target.sha256:
            return (
                f"{wheel} is not the wheel that was tested: its SHA-256 digest is {found[:12]}…, "
                f"and the tests ran on {(tested.target.sha256 or 'an unknown one')[:12]}…"
            )
    builder, wheel = max(holders, key=lambda holder: _holds_sdist(holder[0]))
    return ProvenTarget(builder.target, builder.folder, wheel, tested.target.outcome, tested.test_counts)


def _holds_sdist(mention: _Mention) -> bool:
    """Tells the job that built a wheel from one that only took a copy to test it."""
    sdist = mention.target.sdist
    return sdist is not None and inside(mention.folder, sdist.path).is_file()


def _mixed(what: str, holders: dict[str, str]) -> list[str]:
    if len(holders) < 2:
        return []
    return [f"mixed {what}: " + ", ".join(f"{value} ({holder})" for value, holder in holders.items())]


def public_version(text: str) -> str:
    try:
        return Version(text).public
    except InvalidVersion:
        raise WheelyardError(f"a report names the version {text!r}, which is not valid") from None


def gather(folders: Sequence[Path], expectation: Expectation, allow_untested_devices: bool) -> Evidence:
    reports = {folder: read_report(folder) for folder in folders}
    problems = [problem for folder, report in reports.items() for problem in _report_problems(folder, report)]
    mentions: dict[str, list[_Mention]] = defaultdict(list)
    for folder, report in reports.items():
        for target in report.targets:
            mentions[target.id].append(_Mention(folder, report, target))

    targets = [mention.target for each in mentions.values() for mention in each]
    profiles = dict.fromkeys(profile for target in targets for profile in target.profiles)
    if missing := [name for name in expectation(list(profiles)) if name not in mentions]:
        problems.append(
            f"missing targets: {', '.join(missing)}; add their output folders, or name fewer with --with"
        )
    proven = []
    for name in sorted(mentions):
        result = _prove(mentions[name], allow_untested_devices)
        if isinstance(result, str):
            problems.append(f"{name}: {result}")
        else:
            proven.append(result)

    commits = {report.source.commit: str(folder) for folder, report in reports.items() if report.source}
    problems += _mixed("commits", {commit or "none": folder for commit, folder in commits.items()})
    problems += _mixed("projects", {target.name: target.id for target in targets if target.name})
    problems += _mixed("versions", {public_version(t.version): t.id for t in targets if t.version})
    refuse("these outputs cannot be released", problems)
    return Evidence(next(iter(commits), None), tuple(proven))
