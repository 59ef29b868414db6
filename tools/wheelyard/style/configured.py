"""Reads a tool's own config files, to learn whether it is configured and which files it excludes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.git import find_top
from wheelyard.config.toml import read_toml
from wheelyard.style.tools import Tool


def value_at(document: object, dotted: str) -> object:
    """Return the value of a dotted key in a TOML document, or None if it has no such key."""
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _read(path: Path) -> object:
    try:
        return read_toml(path)
    except UsageError:  # a damaged file configures nothing, and is often a test's sample
        return None


def _has_table(path: Path, dotted: str) -> bool:
    return isinstance(value_at(_read(path), dotted), dict)


def exclusion_pattern(tool: Tool, configs: Sequence[str]) -> re.Pattern[str] | None:
    """Return the pattern of excluded files from the nearest of `configs` that has the tool's table."""
    table, _, key = tool.exclude_key.rpartition(".")
    for path in (Path(config) for config in configs if config.endswith(".toml")):
        if settings := value_at(_read(path), table):
            pattern = value_at(settings, key)
            try:
                return re.compile(pattern, re.VERBOSE) if isinstance(pattern, str) else None
            except re.error as error:
                raise UsageError(
                    f"{path}: `{tool.exclude_key}` is not a regular expression: {error}", "Correct it."
                ) from error
    return None


def _is_configured_in(tool: Tool, folder: Path) -> bool:
    for entry in tool.configured_by:
        name, _, table = entry.partition(":")
        if (folder / name).is_file() and (not table or _has_table(folder / name, table)):
            return True
    return False


def configured_paths(tool: Tool, root: Path, paths: list[str]) -> list[str]:
    """Return the paths that have the tool's settings in or above their directory, within the repository."""
    top = find_top(root) or root
    above = {path: [each for each in (root / path).parents if each.is_relative_to(top)] for path in paths}
    configured = {folder for folder in set().union(*above.values()) if _is_configured_in(tool, folder)}
    return [path for path in paths if configured.intersection(above[path])]
