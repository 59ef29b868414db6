"""The jobs in which cibuildwheel builds the wheels that wheelyard does not, under the project's settings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from wheelyard.base.git import find_top
from wheelyard.config.delegated import KINDS, Kind
from wheelyard.config.model import Settings
from wheelyard.config.toml import read_toml

_FILES = ("pyproject.toml", "cibuildwheel.toml", ".cibuildwheel.toml")


def find_settings(package: Path) -> tuple[Path | None, dict[str, Any]]:
    """Return the file that has `[tool.cibuildwheel]`, and that table."""
    for path in filter(Path.is_file, (package / name for name in _FILES)):
        tool = read_toml(path).get("tool")
        if isinstance(tool, dict) and isinstance(table := tool.get("cibuildwheel"), dict):
            return path, table
    return None, {}


def _skip(table: dict[str, Any], kind: Kind) -> str:
    """Return the value of CIBW_SKIP for a kind of wheel.

    The variable replaces the project's own `skip`, so it has to repeat that.
    """
    own = table.get("skip", "")
    listed = own if isinstance(own, list) else [own]
    return " ".join(filter(None, (*map(str, listed), KINDS[kind].skip)))


def plan_jobs(root: Path, settings: Settings) -> list[dict[str, str]]:
    """Return the cibuildwheel jobs. A nightly has none, since only wheelyard's builds get its version."""
    if settings.nightly:
        return []
    package, top = root / settings.package, find_top(root) or root
    file, table = find_settings(package)
    return [
        {
            "name": f"{kind}-{number}",
            "runner": runner,
            "skip": _skip(table, kind),
            "package": package.relative_to(top).as_posix(),
            "settings": file.relative_to(top).as_posix() if file else "",
        }
        for kind, runners in settings.cibuildwheel.items()
        for number, runner in enumerate(runners, 1)
    ]
