"""The one place where a target gets its claims and its outcome.

`run`, `merge`, `release stage` and `release verify` each gather evidence, and all of them call `decide`.
Evidence starts with nothing shown, so a fact that nobody gathered can only weaken an outcome.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field

import msgspec

from wheelyard.audit.model import WheelAudit
from wheelyard.audit.waiving import Checked
from wheelyard.base.errors import BrokenClaim, UnusableEnvironment, UsageError, WheelyardError
from wheelyard.base.text import abridged, count
from wheelyard.config.waivers import claim_of
from wheelyard.results.evidence import Claim, Observed, TestFacts
from wheelyard.results.report import Outcome

_NOT_RECORDED = "its report has no evidence of this"


@dataclass(frozen=True)
class TestEvidence:
    """Of tests that ran on the target's wheel."""

    summary: str
    whole: bool = False  # the whole suite: not one shard of it, nor the part that arguments chose
    on_device: bool = False  # GPU tests ran on a device, and none was left out for want of one
    nothing_passed: bool = False  # which only the want of a GPU can excuse
    failures: tuple[str, ...] = ()
    missing_device: tuple[str, ...] = ()  # failures too, of a suite that demands a device
    missing_modules: tuple[str, ...] = ()  # for which tests were skipped


@dataclass(frozen=True)
class Evidence:
    gpu_variant: bool = False
    built: bool = False  # the wheel passed its audit; or, where only images were asked for, they are there
    audit: WheelAudit | None = None
    observed: Observed = field(default_factory=Observed)
    tests: TestEvidence | None = None
    faults: tuple[str, ...] = ()  # what went wrong, a sentence each
    obstacles: tuple[str, ...] = ()  # what this machine lacked, which says nothing about the project

    @property
    def checked(self) -> Checked:
        if self.audit is None:
            return self.observed.checked
        return Checked(tuple(self.audit.findings), tuple(self.audit.waived)) + self.observed.checked

    @property
    def claim_under_test(self) -> str | None:
        """That which a failure of the test step counts against, where the step has no result to say so."""
        if self.tests:
            return None
        return "suite" if self.observed.imports else "stands-alone"

    def after(self, error: WheelyardError, claim: str | None) -> Evidence:
        """With the error that stopped the target. It counts against `claim`, unless it names its own."""
        if isinstance(error, UnusableEnvironment):
            return dataclasses.replace(self, obstacles=(error.cause,))
        if isinstance(error, BrokenClaim):
            claim = error.claim or claim
        observed = self.observed
        if claim and not isinstance(error, UsageError):
            observed = msgspec.structs.replace(observed, broken=(Claim(claim, "failed", error.cause),))
        return dataclasses.replace(self, observed=observed, faults=(error.cause,))


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str
    claims: list[Claim]


def _source(evidence: Evidence) -> Claim:
    build = evidence.observed.build
    if build is None or evidence.audit is None:
        return Claim("source", "not-shown", _NOT_RECORDED if evidence.audit else "no wheel was made")
    if build.draft:
        return Claim("source", "not-shown", "it is a draft, which was not built from an sdist")
    return Claim("source", "held", f"built from its sdist, and that from {build.source}")


def _offline(evidence: Evidence) -> Claim:
    build = evidence.observed.build
    if build is None or evidence.audit is None:
        return Claim("offline", "not-shown", _NOT_RECORDED if evidence.audit else "no wheel was made")
    if not build.had_network:
        return Claim("offline", "held", "the build had no network")
    if build.network_reason:
        return Claim("offline", "waived", f"the build had a network: {build.network_reason}")
    return Claim("offline", "not-shown", "the build had a network, which this machine cannot cut off")


def _portable(evidence: Evidence) -> Claim:
    if evidence.audit is None:
        return Claim("portable", "not-shown", "no wheel was audited")
    if evidence.observed.build is None:
        return Claim("portable", "not-shown", _NOT_RECORDED)
    remarks = [f"its tags are true: {', '.join(evidence.audit.tags)}"]
    if reason := evidence.observed.build.newer_policy:
        remarks.append(f"older systems cannot install it, since {reason}")
    if (imports := evidence.observed.imports) and imports.needs_gil:
        remarks.append(f"importing {abridged(imports.needs_gil)} turns the GIL back on")
    return Claim("portable", "held", "; ".join(remarks))


def _device_code(evidence: Evidence) -> Claim:
    if evidence.audit is None or not evidence.audit.archs:
        return Claim("device-code", "not-shown", "no device code was audited")
    return Claim("device-code", "held", f"it has {', '.join(evidence.audit.archs)}")


def _stands_alone(evidence: Evidence) -> Claim:
    imports = evidence.observed.imports
    if imports is None:
        return Claim("stands-alone", "not-shown", _NOT_RECORDED if evidence.tests else "it was not imported")
    if imports.needs_driver:
        return Claim(
            "stands-alone", "not-shown", f"a GPU driver is needed for {abridged(imports.needs_driver)}"
        )
    tried = f"{count(imports.modules, 'module')} and {count(imports.entry_points, 'entry point')}"
    return Claim("stands-alone", "held", f"{tried} import with only its own requirements")


def _narrowed_by(evidence: Evidence) -> tuple[str, ...]:
    facts = evidence.observed.tests
    return facts.narrowed_by if facts else ()


def _suite(evidence: Evidence) -> Claim:
    tests = evidence.tests
    if tests is None:
        return Claim("suite", "not-shown", "no tests ran")
    if tests.failures:
        return Claim("suite", "failed", "; ".join(tests.failures))
    if narrowed_by := _narrowed_by(evidence):
        return Claim("suite", "not-shown", f"{tests.summary}, but {'; '.join(narrowed_by)}")
    if not tests.whole:
        return Claim("suite", "not-shown", f"{tests.summary}, which is only a part of the suite")
    if tests.nothing_passed:
        return Claim("suite", "not-shown", f"{tests.summary}: no test passed without a GPU")
    remarks = [tests.summary]
    if tests.missing_modules:
        remarks.append(f"tests were skipped for want of {abridged(tests.missing_modules)}")
    facts = evidence.observed.tests or TestFacts()
    if facts.emulated:
        remarks.append("they ran under emulation, and not on such a processor")
    if facts.borrowed:
        remarks.append(f"they loaded {abridged(facts.borrowed)} from beside Python, which users may lack")
    if outside := [machine for machine in facts.machines if not machine.clean_image]:
        names = abridged(dict.fromkeys(machine.name for machine in outside), 3)
        packages = ", with packages of that machine" if any(each.own_packages for each in outside) else ""
        remarks.append(f"they ran on {names}, outside the clean image{packages}")
    return Claim("suite", "held", "; ".join(remarks))


def _device(evidence: Evidence) -> Claim:
    tests, facts = evidence.tests, evidence.observed.tests
    if tests is None:
        return Claim("device", "not-shown", "no tests ran")
    if tests.missing_device:
        return Claim("device", "failed", "; ".join(tests.missing_device))
    if facts is None:
        return Claim("device", "not-shown", _NOT_RECORDED)
    if tests.on_device:
        ran = f"ran on {', '.join(facts.devices)}"
        if facts.driver:
            ran += f", with {facts.driver}"
        return Claim("device", "held", "; ".join((ran, *facts.left_out)))
    if facts.left_out:
        return Claim("device", "not-shown", "; ".join(facts.left_out))
    return Claim("device", "not-shown", "no GPU test ran in a process that opened a device")


def _with_findings(claim: Claim, evidence: Evidence) -> Claim:
    """A finding fails its claim, whatever else was seen. A waived one keeps it from being simply held."""
    checked = evidence.checked
    if findings := [str(each) for each in checked.findings if claim_of(each.rule) == claim.name]:
        return Claim(claim.name, "failed", abridged(findings, 3))
    if claim.status == "failed":
        return claim
    if broken := next((each for each in evidence.observed.broken if each.name == claim.name), None):
        return broken
    waived = abridged((str(each) for each in checked.waived if claim_of(each.rule) == claim.name), 3)
    if not waived:
        return claim
    if claim.status == "not-shown":
        return Claim(claim.name, "not-shown", f"{claim.detail}; {waived}")
    return Claim(claim.name, "waived", waived)


def _claims(evidence: Evidence) -> list[Claim]:
    judges = [_source, _offline, _portable, _device_code, _stands_alone, _suite, _device]
    if not evidence.gpu_variant:
        judges = [_source, _offline, _portable, _stands_alone, _suite]
    return [_with_findings(judge(evidence), evidence) for judge in judges]


def _outcome(evidence: Evidence, claims: list[Claim]) -> tuple[Outcome, str]:
    if evidence.faults:
        return "failed", "; ".join((*evidence.obstacles, *evidence.faults))
    if evidence.obstacles:
        return "blocked", "; ".join(evidence.obstacles)
    if failed := [f"{claim.name}: {claim.detail}" for claim in claims if claim.status == "failed"]:
        return "failed", "; ".join(failed)
    if not evidence.built:
        return "failed", "nothing shows that its wheel was built and passed the audit"
    tests, imports = evidence.tests, evidence.observed.imports
    if (build := evidence.observed.build) and build.draft:
        return "draft", tests.summary if tests else ""
    if tests is None:
        return "built", ""
    if _narrowed_by(evidence) or not tests.whole:
        return "partial", "; ".join((tests.summary, *_narrowed_by(evidence)))
    if evidence.gpu_variant and (not tests.on_device or (imports and imports.needs_driver)):
        return "not-device-tested", tests.summary
    if tests.nothing_passed:
        return "failed", f"{tests.summary}: no test passed"
    return "proven", tests.summary


def decide(evidence: Evidence) -> Verdict:
    claims = _claims(evidence)
    outcome, detail = _outcome(evidence, claims)
    return Verdict(outcome, detail, claims)
