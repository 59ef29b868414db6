"""Whether a project has settings for a tool, which is what `style.only-configured` asks of each file."""

from __future__ import annotations

from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.git import find_top
from wheelyard.config.toml import read_toml
from wheelyard.style.tools import Tool


def _has_table(path: Path, dotted: str) -> bool:
    try:
        table = read_toml(path)
    except UsageError:  # a damaged file configures nothing, and is often a test's sample
        return False
    for key in dotted.split("."):
        if not isinstance(table.get(key), dict):
            return False
        table = table[key]
    return True


def _is_configured_in(tool: Tool, folder: Path) -> bool:
    for entry in tool.configured_by:
        name, _, table = entry.partition(":")
        if (folder / name).is_file() and (not table or _has_table(folder / name, table)):
            return True
    return False


def configured_paths(tool: Tool, root: Path, paths: list[str]) -> list[str]:
    """Those with the tool's settings in or above their folder, as far up as the repository goes."""
    top = find_top(root) or root
    above = {path: [each for each in (root / path).parents if each.is_relative_to(top)] for path in paths}
    configured = {folder for folder in set().union(*above.values()) if _is_configured_in(tool, folder)}
    return [path for path in paths if configured.intersection(above[path])]
