"""The claims, the rules whose findings count against each, and the waivers that set a finding aside."""

from __future__ import annotations

import fnmatch
from typing import Annotated

from wheelyard.base.errors import did_you_mean
from wheelyard.config.table import Table, doc

CLAIMS = ("source", "offline", "portable", "device-code", "contents", "stands-alone", "suite", "device")
# A finding of a rule that has no claim fails its target all the same.
_CLAIM_OF_AUDIT_RULE = {
    "archive": None,
    "build-path": "stands-alone",
    "bundled-driver": "portable",
    "bundled-vendor-library": None,
    "case-clash": "contents",
    "corrupt-binary": None,
    "entry-point": "stands-alone",
    "metadata": None,
    "missing-arch": "device-code",
    "missing-library": "stands-alone",
    "no-device-code": "device-code",
    "not-executable": "contents",
    "page-size": "portable",
    "pure-python": "source",
    "record": None,
    "size": None,
    "stray-package": "contents",
    "tags": "portable",
    "unexpected-device-code": None,
}
RULES = (*CLAIMS, *_CLAIM_OF_AUDIT_RULE)


def claim_of(rule: str) -> str | None:
    """Return the claim that a finding's rule counts against.

    Outside the audit, a finding's rule is the claim itself.
    """
    if rule in CLAIMS:
        return rule
    return _CLAIM_OF_AUDIT_RULE.get(rule)


class Waiver(Table, frozen=True):
    rule: Annotated[str, doc("An audit rule or a claim.")]
    reason: Annotated[str, doc("Why it is harmless. Shown wherever the result is.")]
    path: Annotated[str | None, doc("A pattern of files in the wheel. Unset: any.")] = None

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            suggestion = did_you_mean(self.rule, RULES)
            raise ValueError(f"`{self.rule}` is no rule or claim{suggestion}; known: {', '.join(RULES)}")
        if not self.reason.strip():
            raise ValueError(f"the waiver of `{self.rule}` needs a reason")

    def __str__(self) -> str:
        return f"`{self.rule}` for {self.path}" if self.path else f"`{self.rule}`"

    def covers(self, rule: str, path: str) -> bool:
        if self.rule not in (rule, claim_of(rule)):
            return False
        return self.path is None or fnmatch.fnmatchcase(path, self.path)
