"""The one place where a target gets its outcome, which follows from the table of claims.

`run`, `merge`, `release stage` and `release verify` each gather evidence, and all of them call `decide`.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from msgspec.structs import replace

from wheelyard.base.text import abridged
from wheelyard.config.waivers import claim_of
from wheelyard.results.claims import CLAIM_RULES, MISSING_CHECKS, ClaimRule, Judgement
from wheelyard.results.evidence import Claim, Evidence
from wheelyard.results.report import Outcome, TargetResult

# The outcomes of a target in which nothing failed, from the weakest to the strongest.
_STRENGTH: tuple[Outcome, ...] = ("draft", "built", "partial", "not-device-tested", "proven")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str
    claims: list[Claim]


def _failure(name: str, evidence: Evidence) -> str | None:
    """Return what shows a claim to be false, if anything does. That outweighs all other evidence."""
    if findings := [str(each) for each in evidence.checked.findings if claim_of(each.rule) == name]:
        return abridged(findings, 3)
    if evidence.tests and name == "suite" and evidence.tests.failures:
        return "; ".join(evidence.tests.failures)
    if evidence.tests and name == "device" and evidence.tests.missing_device:
        return "; ".join(evidence.tests.missing_device)
    return next((each.detail for each in evidence.observed.broken if each.name == name), None)


def _judge(rule: ClaimRule, evidence: Evidence) -> Judgement:
    if failure := _failure(rule.name, evidence):
        return Judgement("failed", failure)
    earlier = evidence.observed.earlier_release
    needs = [check for check in rule.needs if not (earlier and check in earlier.lacked_checks)]
    if missing := [check for check in needs if not evidence.has_run(check)]:
        return MISSING_CHECKS.get(missing[0], Judgement("not-shown", f"the `{missing[0]}` check did not run"))
    if earlier and rule.name in earlier.not_required:
        detail = f"wheelyard {earlier.version}, which made this result, did not require it"
        return Judgement("not-shown", detail, at_best="proven")

    judgement = rule.judge(evidence)
    waived = abridged((str(each) for each in evidence.checked.waived if claim_of(each.rule) == rule.name), 3)
    if waived and judgement.status == "not-shown":
        return dataclasses.replace(judgement, detail=f"{judgement.detail}; {waived}")
    if waived and judgement.status != "failed":
        return Judgement("waived", waived)
    return judgement


def _outcome(evidence: Evidence, judgements: dict[str, Judgement]) -> tuple[Outcome, str]:
    if evidence.faults:
        return "failed", "; ".join((*evidence.obstacles, *evidence.faults))
    if evidence.obstacles:
        return "blocked", "; ".join(evidence.obstacles)
    if failed := [f"{name}: {each.detail}" for name, each in judgements.items() if each.status == "failed"]:
        return "failed", "; ".join(failed)
    if not evidence.built:
        return "failed", "nothing shows that its wheel was built and passed the audit"

    not_shown = [each for each in judgements.values() if each.status == "not-shown"]
    outcome = min(["proven", *(each.at_best for each in not_shown)], key=_STRENGTH.index)
    if evidence.tests is None:
        return outcome, ""
    remarks = [evidence.tests.summary]
    if outcome == "partial":
        remarks += _reasons_for_partial(evidence, judgements)
    if earlier := evidence.observed.earlier_release:
        remarks.append(f"judged by the checks of wheelyard {earlier.version}")
    return outcome, "; ".join(filter(None, remarks))


def _reasons_for_partial(evidence: Evidence, judgements: dict[str, Judgement]) -> list[str]:
    reasons: list[str] = []
    if evidence.observed.tests:
        reasons += evidence.observed.tests.narrowed_by
    if evidence.observed.on_host_engine:
        reasons.append("it was checked on the host engine, and not in a clean image")
    for name, judgement in judgements.items():
        is_explained = name == "suite" or (
            name in ("portable", "stands-alone") and evidence.observed.on_host_engine
        )
        if judgement.status == "not-shown" and judgement.at_best == "partial" and not is_explained:
            reasons.append(f"`{name}` is not shown: {judgement.detail}")
    return reasons


def decide(evidence: Evidence) -> Verdict:
    rules = [rule for rule in CLAIM_RULES if evidence.gpu_variant or not rule.gpu_only]
    judgements = {rule.name: _judge(rule, evidence) for rule in rules}
    outcome, detail = _outcome(evidence, judgements)
    claims = [Claim(name, judgement.status, judgement.detail) for name, judgement in judgements.items()]
    return Verdict(outcome, detail, claims)


def with_verdict(target: TargetResult, evidence: Evidence) -> TargetResult:
    verdict = decide(evidence)
    return replace(
        target,
        outcome=verdict.outcome,
        detail=verdict.detail,
        claims=verdict.claims,
        evidence=evidence.observed,
    )
