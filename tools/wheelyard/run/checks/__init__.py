"""The checks of a wheel, one module each.

A check runs when a row of the claims table needs it. Its module has the name that the row gives it, and a
node `CHECK` of that name. The result of a new check is a `CheckFacts`, or None if it did not apply.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from wheelyard.results import claims

if TYPE_CHECKING:
    from wheelyard.run.graph import Node
    from wheelyard.run.target_run import TargetRun

_OF_THE_BUILD = ("build", "audit")


def all_checks() -> list[Node[TargetRun, Any]]:
    """Return the checks in the table's order, but the tests last, since they take longest."""
    names = dict.fromkeys(
        name for rule in claims.CLAIM_RULES for name in rule.needs if name not in _OF_THE_BUILD
    )
    in_order = sorted(names, key=lambda name: name == "tests")
    return [importlib.import_module(f"{__name__}.{name}").CHECK for name in in_order]
