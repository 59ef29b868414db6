"""A pytest plugin that notes the results of a pytest that `test.command` starts. PYTEST_DONT_REWRITE

The command's exit code and output do not tell them, since a pipeline or a redirection can hide both.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import exit_hook

if TYPE_CHECKING:
    import pytest

# A suite that tests a pytest plugin starts other sessions, whose failures may well be expected.
_OUTER_SESSION = "_WHEELYARD_IN_PYTEST"


class _Results:
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, exitstatus: int) -> None:
        stats = terminalreporter.stats
        notes = [f"session {os.getpid()}", f"deselected {len(stats.get('deselected', ()))}"]
        if failed := [report.nodeid for kind in ("failed", "error") for report in stats.get(kind, ())]:
            notes += (f"failed {nodeid}" for nodeid in failed)
        elif exitstatus not in (0, 5):  # the latter means that there were no tests
            notes.append(f"failed pytest ended with exit code {int(exitstatus)}")
        for report in stats.get("skipped", ()):
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            notes.append(f"skipped {report.nodeid}\t{reason}")
        exit_hook.write_notes(notes)

    def pytest_unconfigure(self) -> None:
        os.environ.pop(_OUTER_SESSION, None)


def pytest_configure(config: pytest.Config) -> None:
    if _OUTER_SESSION not in os.environ:
        os.environ[_OUTER_SESSION] = "1"
        config.pluginmanager.register(_Results())
