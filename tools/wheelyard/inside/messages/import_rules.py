"""How the tests' copy of the checkout relates to the installed wheel. Both sides import this."""

from __future__ import annotations

from typing import TypedDict

# Wheels ship these by mistake, and the suite's own directory of that name is meant to win.
SUITE_NAMES = frozenset({"test", "tests", "conftest"})


class ImportRules(TypedDict):
    """The rules for what the tests may import from the checkout. Paths are from its top."""

    wheel_modules: list[str]  # top-level names that are never imported from the checkout
    source_roots: dict[str, str]  # for each of them, the directory that holds its source
    suite_modules: dict[str, str]  # tests inside a package that the wheel leaves out, with their directories
    unshipped: dict[str, str]  # other top-level modules among the sources, with their files or directories
