"""Spares pytest time and memory that it spends on large suites to no effect."""

from __future__ import annotations

import gc
from collections.abc import Generator
from types import FunctionType
from typing import Any

import pytest

_ALLOCATIONS_PER_COLLECTION = 100_000


class Economy:
    def __init__(self, config: pytest.Config, sharded: bool) -> None:
        self._terminal: Any = None
        # --durations and the `times` style read the reports of passed setups and teardowns.
        if config.getoption("durations", None) is None:
            terminal = config.pluginmanager.getplugin("terminalreporter")
            self._terminal = terminal if getattr(terminal, "_show_progress_info", "") != "times" else None
        if sharded and not config.getoption("newfirst", False):
            # It rewrites the ids of all the tests that any shard ever ran in this folder.
            config.pluginmanager.set_blocked("nfplugin")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Nearly all that collection allocates stays alive, so looking for garbage in it is wasted."""
        usual = gc.get_threshold()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        try:
            return (yield)
        finally:
            if gc.get_threshold()[0] == _ALLOCATIONS_PER_COLLECTION:  # else the suite has chosen its own
                gc.set_threshold(*usual)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """pytest resolves a file's path anew for the location of each test; its first answer will do."""
        paths: dict[str, str] = {}
        for item in session.items:
            if type(item) is not pytest.Function or not isinstance(item.parent, pytest.Module):
                continue
            function = item.obj
            if type(function) is not FunctionType or vars(function).keys() - {"pytestmark"}:
                continue  # a decorator may have moved it
            file, line = function.__code__.co_filename, function.__code__.co_firstlineno - 1
            if file in paths:
                vars(item).setdefault("location", (paths[file], line, item.name))
            elif item.location[1:] == (line, item.name):
                paths[file] = item.location[0]

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        """Forget passed setups and teardowns that printed nothing: two thirds of all reports."""
        quiet = self._terminal.stats.get("") if self._terminal else None
        while quiet and not quiet[-1].sections:
            quiet.pop()
