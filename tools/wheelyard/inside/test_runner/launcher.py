"""The pytest process that the supervisor starts."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from ..messages.job_spec import SuiteJob, read_round_spec
from .crashes import crash_recorder


def main(folder: str) -> int:
    journal = crash_recorder(folder).journal
    round_spec = read_round_spec(folder)
    if os.getppid() != round_spec["supervisor"]:
        return 1
    job = round_spec["job"]
    if missing := _missing_packages(job):
        journal.write("refused", "environment", f"{sys.executable} lacks {missing}; install it there")
        return 3
    import pytest

    if pytest.version_tuple < (8,):
        journal.write("refused", "environment", f"pytest {pytest.__version__} is too old; 8.0 is needed")
        return 3
    from .plugin import Refusals

    words = [*job.args, *job.paths]
    sys.argv = ["pytest", *words]
    if job.workers > 1 and not round_spec["retry"]:
        # As an argument, since other plugins look for it early, and as the last, so that it wins.
        words.insert(words.index("--") if "--" in words else len(words), f"--numprocesses={job.workers}")
    arguments = ["-p", f"{__package__}.plugin", f"--wheelyard-round={folder}", *words]
    status = int(pytest.main(arguments, plugins=[Refusals(journal)]))
    journal.write("returned", status)
    return status


def _missing_packages(job: SuiteJob) -> str:
    packages = {"pytest": "pytest"}  # by the name that each is imported under
    if job.workers > 1:
        packages["xdist"] = "pytest-xdist"
    if job.coverage:
        packages["coverage"] = "coverage"
    return ", ".join(package for module, package in packages.items() if not find_spec(module))
