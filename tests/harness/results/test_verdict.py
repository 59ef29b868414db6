import dataclasses
import itertools

import pytest

from wheelyard.results import verdict
from wheelyard.results.evidence import Claim, ImportFacts, Observed
from wheelyard.results.verdict import Evidence, decide

ALL_SHOWN = Evidence(gpu_variant=True, built=True, tests=verdict.TestEvidence("", whole=True, on_device=True))


def test_with_nothing_shown_a_target_has_failed():
    assert decide(Evidence()).outcome == "failed"


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "proven"),
        ({"built": False}, "failed"),
        ({"tests": None}, "built"),
        ({"tests": verdict.TestEvidence("", on_device=True)}, "partial"),
        ({"tests": verdict.TestEvidence("", whole=True)}, "not-device-tested"),
        ({"tests": verdict.TestEvidence("", whole=True), "gpu_variant": False}, "proven"),
        ({"faults": ("a test failed",)}, "failed"),
        ({"obstacles": ("no engine",)}, "blocked"),
        ({"obstacles": ("no engine",), "faults": ("a shard is missing",)}, "failed"),
    ],
)
def test_each_missing_fact_weakens_the_outcome(change, outcome):
    assert decide(dataclasses.replace(ALL_SHOWN, **change)).outcome == outcome


def test_no_claim_is_held_without_evidence():
    assert {claim.status for claim in decide(Evidence(gpu_variant=True, built=True)).claims} == {"not-shown"}


def test_a_wheel_that_needs_a_driver_to_import_is_not_proven():
    observed = Observed(imports=ImportFacts(needs_driver=("a.so",)))
    found = decide(dataclasses.replace(ALL_SHOWN, observed=observed))
    assert found.outcome == "not-device-tested"
    assert Claim("stands-alone", "not-shown", "a GPU driver is needed for a.so") in found.claims


def test_only_all_the_facts_together_prove_a_gpu_wheel():
    proven = [
        (built, whole, on_device)
        for built, whole, on_device in itertools.product([False, True], repeat=3)
        if decide(Evidence(True, built, tests=verdict.TestEvidence("", whole, on_device))).outcome == "proven"
    ]
    assert proven == [(True, True, True)]
