"""`wheelyard test --from DIR`: a wheel that another run built and audited stands in for the build steps."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.errors import WheelyardError
from wheelyard.base.files import file_within
from wheelyard.plan.targets import TargetId
from wheelyard.results.report import Artifact, EarlierRun, TargetResult
from wheelyard.run.executor import Executor
from wheelyard.run.steps.files import File
from wheelyard.run.suite_inputs import Wheel

_REBUILD = "Build it again with `wheelyard build`, and pass that run's whole output folder."


@dataclass(frozen=True)
class AdoptedWheel:
    built: TargetResult  # as the other run reported it


def _checked_file(folder: Path, target: TargetId, listed: Artifact) -> File:
    name = listed.path.removeprefix(f"{target}/")
    path = file_within(folder / str(target), name)
    if name == listed.path or path is None or not path.is_file():
        raise WheelyardError(f"{folder / listed.path} is missing", _REBUILD)
    file = File(name, path)
    if file.sha256 != listed.sha256:
        raise WheelyardError(f"{path} is not the file that was built: its SHA-256 differs", _REBUILD)
    return file


def adopt_wheel(earlier: EarlierRun, target: TargetId, executor: Executor) -> Wheel:
    built = next((result for result in earlier.report.targets if result.id == str(target)), None)
    if built is None or not built.passed_audit:
        raise WheelyardError(f"{earlier.folder} holds no audited wheel for {target}", _REBUILD)
    files = {listed.path: _checked_file(earlier.folder, target, listed) for listed in built.files}
    built_at = max((step.started for step in built.steps if step.name == "repair"), default=0.0)
    executor.accept(AdoptedWheel(built), files.values(), "built by another run", built_at)
    audit = built.read_audit()
    return Wheel(
        files[str(built.wheel)], built.name or "", built.build_requirements, audit.archs if audit else []
    )
