"""Sets findings aside by the project's waivers. The audit and the other steps all do it through here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import msgspec

from wheelyard.audit.model import Finding, Waived
from wheelyard.base.errors import BrokenClaim, WheelyardError
from wheelyard.config.waivers import Waiver, claim_of


class Checked(msgspec.Struct, frozen=True):
    """What some checks found: the findings that stand, and those that a waiver set aside."""

    findings: tuple[Finding, ...] = ()
    waived: tuple[Waived, ...] = ()

    def __add__(self, other: Checked) -> Checked:
        findings = dict.fromkeys(self.findings + other.findings)
        return Checked(tuple(findings), tuple(dict.fromkeys(self.waived + other.waived)))

    def as_error(self) -> WheelyardError | None:
        if not self.findings:
            return None
        first, *others = self.findings
        cause = str(first)
        if others:
            cause += f" (and {len(others)} more findings)"
        return BrokenClaim(claim_of(first.rule), cause, first.remedy)


def apply_waivers(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> Checked:
    standing, waived = [], []
    for finding in findings:
        waiver = next((each for each in waivers if each.covers(finding.rule, finding.path)), None)
        if waiver:
            waived.append(Waived(finding.rule, finding.path, finding.message, waiver.reason))
        else:
            standing.append(finding)
    return Checked(tuple(standing), tuple(waived))


def unused_waiver_notes(waivers: Iterable[Waiver], waived: Sequence[Waived]) -> list[str]:
    return [
        f"The waiver of {waiver} matched nothing."
        for waiver in dict.fromkeys(waivers)
        if not any(waiver.covers(each.rule, each.path) for each in waived)
    ]
