"""Finds unchanged files that must be checked again, because a tool's settings or a file they use changed."""

from __future__ import annotations

import configparser
import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from wheelyard.base.errors import UsageError
from wheelyard.config.load import load_project
from wheelyard.config.style import StyleSettings
from wheelyard.config.toml import loads
from wheelyard.style.configured import value_at
from wheelyard.style.fetch import lock_file
from wheelyard.style.keys import Keys
from wheelyard.style.repository import Repository
from wheelyard.style.sources import FileContents, excluder
from wheelyard.style.tools import Tool, chosen_tools

_SETTINGS_FILES = ("wheelyard.toml", "pyproject.toml")


def _sections(name: str, text: str, wanted: Sequence[str]) -> list[object]:
    """Return the named tables of a TOML file, or the named sections of an INI file."""
    text = text.removeprefix("\ufeff")
    if not name.endswith(".toml"):
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(text)
        return [dict(parser[section]) if section in parser else None for section in wanted]
    document = loads(text)
    return [value_at(document, dotted) for dotted in wanted]


def _rules(tool: Tool) -> Tool:
    """Return the tool without the fields that only choose which files it reads."""
    return msgspec.structs.replace(
        tool, files=(), interpreters=(), exclude=(), only_if_configured=False, cache=True
    )


class Changes:
    """What differs between a commit and the working tree, as it matters to each tool."""

    def __init__(self, repository: Repository, commit: str, pin_file: str) -> None:
        """Prepare to compare the style settings with a commit's.

        `pin_file`, relative to the repository's root, sets the version of wheelyard that CI runs.
        """
        self._repository = repository
        self._commit = commit
        self._sources = FileContents(repository.root)
        self.paths = repository.changed_since(commit)
        self._changed = {self._absolute(path) for path in self.paths}
        # A deleted file counts too, since a config file may still refer to it.
        self._known_paths = sorted({*repository.paths, *self.paths})
        pin = str((repository.top or repository.root) / pin_file)
        self._is_upgrade = pin in self._changed and repository.text_at(commit, pin) is not None
        self._alters_tool: dict[tuple[str, str], bool] = {}

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._repository.root, path))

    def affected(self, tools: Sequence[Tool], paths: Sequence[str]) -> dict[str, list[str]]:
        """Return, for each tool's name, those of `paths` for which its verdict may have changed."""
        if not self.paths:
            return {}
        assigned = self._sources.assign(tools, paths)
        already_read = self._read_at_base(tools, assigned)
        affected = {}
        for tool in tools:
            keys = Keys(tool, self._sources, self._known_paths)
            settings_changed = functools.cache(functools.partial(self._settings_changed, tool, keys))
            affected[tool.name] = [
                path
                for path in assigned[tool.name]
                if path not in already_read[tool.name]
                or settings_changed(path.rpartition("/")[0])
                or not self._changed.isdisjoint(map(os.path.normpath, keys.files_used_by(path)))
            ]
        return affected

    def _read_at_base(self, tools: Sequence[Tool], assigned: dict[str, list[str]]) -> dict[str, set[str]]:
        """Return the assigned files that each tool also read at the base, with the same program and flags."""
        read = {tool.name: set(assigned[tool.name]) for tool in tools}
        for tool in filter(self._has_new_lock, tools):
            read[tool.name] = set()
        if set(_SETTINGS_FILES).isdisjoint(self.paths):
            return read
        try:
            settings = self._settings_at_base()
            old_tools = {tool.name: tool for tool in chosen_tools(settings, self._repository.root.name)}
            for tool in tools:
                old = old_tools.get(tool.name)
                if (
                    old is None
                    or _rules(old) != _rules(tool)
                    or old.only_if_configured > tool.only_if_configured
                ):
                    read[tool.name] = set()
                else:
                    candidates = excluder(settings.exclude)(read[tool.name])
                    read[tool.name] = set(self._sources.assign([old], candidates)[tool.name])
        except UsageError:  # the old settings were not valid, so nothing was checked under them
            return {tool.name: set() for tool in tools}
        return read

    def _has_new_lock(self, tool: Tool) -> bool:
        if tool.source is None or not tool.source.locked:
            return False
        return self._is_upgrade or str(lock_file(tool.source)) in self._changed

    def _settings_at_base(self) -> StyleSettings:
        texts = {
            name: self._repository.text_at(self._commit, self._absolute(name)) for name in _SETTINGS_FILES
        }
        with tempfile.TemporaryDirectory(prefix="wheelyard-") as scratch:
            Path(scratch, "pyproject.toml").touch()
            for name, text in texts.items():
                if text is not None:
                    Path(scratch, name).write_bytes(os.fsencode(text))
            return load_project(Path(scratch)).settings().style

    def _settings_changed(self, tool: Tool, keys: Keys, folder: str) -> bool:
        """Return whether a config file that applies to `folder` was added, edited or removed."""
        place = Path(self._absolute(folder))
        files = {str(parent / name) for parent in (place, *place.parents) for name in tool.config}
        files.update(keys.settings_files(folder))
        for file in files:
            if (tool.name, file) not in self._alters_tool:
                self._alters_tool[tool.name, file] = self._alters(tool, os.path.normpath(file))
        return any(self._alters_tool[tool.name, file] for file in files)

    def _alters(self, tool: Tool, file: str) -> bool:
        if file not in self._changed:
            # It may be a link to a changed file, or lie in a submodule that was updated.
            real = Path(os.path.realpath(file))
            return real.is_file() and not self._changed.isdisjoint(map(str, (real, *real.parents)))
        name = os.path.basename(file)
        wanted = [entry.partition(":")[2] for entry in tool.sections if entry.startswith(f"{name}:")]
        old = self._repository.text_at(self._commit, file) if wanted else None
        if old is None or not os.path.isfile(file):
            return True
        try:
            new = os.fsdecode(Path(file).read_bytes())
            return _sections(name, old, wanted) != _sections(name, new, wanted)
        except (ValueError, RecursionError, configparser.Error):  # the tool will say what is wrong with it
            return True
