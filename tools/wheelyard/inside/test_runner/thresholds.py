"""Coverage thresholds. No process sees the whole suite, so each records its part, and none judges."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from . import internals
from .identity import FileNames
from .journal import Journal


def measured_part(meter: Any, least: float, precision: int, name_of: Callable[[str], str]) -> dict[str, Any]:
    """Return, for each file, how many statements and branches it has, and which of them did not run."""
    files = {}
    if meter.get_data().measured_files():
        with tempfile.TemporaryDirectory() as folder:
            meter.json_report(outfile=f"{folder}/report.json", ignore_errors=True)
            report = json.loads(Path(folder, "report.json").read_text(encoding="utf-8"))
        for path, file in report["files"].items():
            total = file["summary"]["num_statements"] + file["summary"].get("num_branches", 0)
            missing = [*file["missing_lines"], *file.get("missing_branches", ())]
            files[name_of(os.path.abspath(path))] = (total, list(map(str, missing)))
    return {"least": least, "precision": precision, "files": files}


class PytestCovThreshold:
    """Takes the threshold from pytest-cov, which would hold each shard and each retry to it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        threshold = internals.take_cov_threshold(session.config)
        handled = yield
        if threshold:
            names = FileNames(session.config.rootpath)
            meter = internals.cov_meter(session.config)
            part = measured_part(meter, *threshold, lambda path: names.of(Path(path)))
            self._journal.write("threshold", "pytest-cov", part)
        return handled
