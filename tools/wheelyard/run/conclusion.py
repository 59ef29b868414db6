"""Gathers a target's evidence from its graph and gives it its verdict, in a run and in a kit alike."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from wheelyard.results.evidence import CheckFacts, Evidence, Observed
from wheelyard.results.report import TargetResult
from wheelyard.results.suite import SuiteResult
from wheelyard.results.verdict import with_verdict
from wheelyard.run.checks import imports, tests
from wheelyard.run.graph import Graph

# A build that fails shows nothing about its sources, so only this step's failure counts against a claim.
_CLAIM_OF_STEP = {"repair": "portable"}


def suite_of(graph: Graph) -> SuiteResult | None:
    tested = graph.find(tests.CHECK)
    return tested.run.suite if tested else None


def observed_in(graph: Graph, before: Observed) -> Observed:
    """Return what the graph's checks saw, added to what was known of the wheel before them."""
    tested = graph.find(tests.CHECK)
    others = {name: result for name, result in graph.results.items() if isinstance(result, CheckFacts)}
    on_host = graph.ran_on_host & {imports.CHECK.name, tests.CHECK.name, *others}
    return replace(
        before,
        imports=graph.find(imports.CHECK),
        tests=tested.scope.added_to(tested.run.facts) if tested else None,
        checks={**before.checks, **others},
        from_shared_store=tuple(
            dict.fromkeys((*before.from_shared_store, *graph.executor.from_shared_store))
        ),
        on_host_engine=tuple(sorted({*before.on_host_engine, *on_host})),
    )


def conclude(built: TargetResult, graph: Graph, *, finished: bool) -> TargetResult:
    """Return the target's entry in the report. `built` is that entry as far as it tells of the build."""
    recorder, tested = graph.executor.recorder, graph.find(tests.CHECK)
    built = replace(built, steps=recorder.steps)
    evidence = Evidence(
        gpu_variant=built.vendor is not None,
        built=built.was_built,
        audit=built.read_audit(),
        observed=observed_in(graph, built.evidence),
        tests=tested.run.as_evidence(narrowed=bool(graph.executor.request.test_args)) if tested else None,
    )
    if failure := recorder.failure:
        claim = evidence.claim_under_test if failure.step == "test" else _CLAIM_OF_STEP.get(failure.step)
        evidence = evidence.after(failure.error, claim)
    elif not finished:
        evidence = dataclasses.replace(evidence, faults=("interrupted",))
    return with_verdict(built, evidence)
