"""The one place where a target gets its outcome.

`run`, `merge`, `release stage` and `release verify` each gather evidence, and all of them call `decide`.
Evidence starts with nothing shown, so a fact that nobody gathered can only weaken an outcome.
"""

from __future__ import annotations

from dataclasses import dataclass

from wheelyard.results.report import Outcome


@dataclass(frozen=True)
class TestEvidence:
    """Of tests that ran on the target's wheel. Any that failed are among the faults."""

    summary: str
    whole: bool = False  # the whole suite: not one shard of it, nor the part that arguments chose
    on_device: bool = False  # GPU tests ran, and none was left out for want of a device


@dataclass(frozen=True)
class Evidence:
    gpu_variant: bool = False
    built: bool = False  # the wheel passed its audit; or, where only images were asked for, they are there
    tests: TestEvidence | None = None
    faults: tuple[str, ...] = ()  # what went wrong, a sentence each
    obstacles: tuple[str, ...] = ()  # what this machine lacked, which says nothing about the project


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""


def decide(evidence: Evidence) -> Verdict:
    if evidence.faults:
        return Verdict("failed", "; ".join((*evidence.obstacles, *evidence.faults)))
    if evidence.obstacles:
        return Verdict("blocked", "; ".join(evidence.obstacles))
    if not evidence.built:
        return Verdict("failed", "nothing shows that its wheel was built and passed the audit")
    tests = evidence.tests
    if tests is None:
        return Verdict("built")
    if not tests.whole:
        return Verdict("partial", tests.summary)
    if evidence.gpu_variant and not tests.on_device:
        return Verdict("not-device-tested", tests.summary)
    return Verdict("proven", tests.summary)
