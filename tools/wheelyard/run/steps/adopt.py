"""`wheelyard test --from DIR`: a wheel that another run built and audited stands in for the build steps."""

from __future__ import annotations

from pathlib import Path

from wheelyard.errors import WheelyardError
from wheelyard.report.model import BUILD_FIELDS, Artifact, Report
from wheelyard.run.context import Done, TargetRun

_REBUILD = "Build it again with `wheelyard build`, and pass that run's whole output folder."


def _take(state: TargetRun, folder: Path, file: Artifact) -> Path:
    name = file.path.partition("/")[2]
    path = folder / file.path
    if (
        not name
        or ".." in name.split("/")
        or not file.path.startswith(f"{state.target.id}/")
        or not path.is_file()
    ):
        raise WheelyardError(f"{path} is missing", _REBUILD)
    if state.run.digests.of(path) != file.sha256:
        raise WheelyardError(f"{path} is not the file that was built: its SHA-256 differs", _REBUILD)
    state.deliver(path, file.sha256, name)
    return path


def adopt_wheel(state: TargetRun, report: Report, folder: Path) -> Done:
    built = next((target for target in report.targets if target.id == state.target.id), None)
    if not (built and built.wheel and built.sha256 and built.audit and built.audit.get("ok")):
        raise WheelyardError(f"{folder} holds no audited wheel for {state.target.id}", _REBUILD)
    state.wheel = _take(state, folder, Artifact(path=built.wheel, sha256=built.sha256))
    for file in filter(None, (built.sdist, *built.artifacts)):
        _take(state, folder, file)
    for field in (*BUILD_FIELDS, "archs"):
        setattr(state.result, field, getattr(built, field))
    state.result.images = built.images | state.result.images
    return Done("cached", "built by another run")
