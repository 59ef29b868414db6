"""The pytest process that the supervisor starts."""

from __future__ import annotations

import gc
import os
import sys

from .lastwords import last_words
from .orders import read_orders


def main(folder: str) -> int:
    journal = last_words(folder).journal
    orders = read_orders(folder)
    if os.getppid() != orders["supervisor"]:
        return 1
    job = orders["job"]
    needed = ["pytest", *["xdist"] * (job["workers"] > 1), *["coverage"] * bool(job["coverage"])]
    if missing := _missing(needed):
        journal.write("refused", "environment", f"{sys.executable} lacks {missing}; install it there")
        return 3
    gc.disable()  # importing makes no garbage
    import pytest

    gc.enable()
    if pytest.version_tuple < (8,):
        journal.write("refused", "environment", f"pytest {pytest.__version__} is too old; 8.0 is needed")
        return 3
    from .plugin import Refusals

    words = [*job["args"], *job["paths"]]
    sys.argv = ["pytest", *words]
    if job["workers"] > 1 and not orders["retry"]:
        # As an argument, since other plugins look for it early, and as the last, so that it wins.
        words.insert(words.index("--") if "--" in words else len(words), f"--numprocesses={job['workers']}")
    arguments = ["-p", f"{__package__}.plugin", f"--wheelyard-round={folder}", *words]
    status = int(pytest.main(arguments, plugins=[Refusals(journal)]))
    journal.write("returned", status)
    return status


def _missing(modules: list[str]) -> str:
    from importlib.util import find_spec

    return ", ".join(name.replace("xdist", "pytest-xdist") for name in modules if not find_spec(name))
