"""Upgrades the evidence in reports and manifests of format 1, so that no other code knows of that format.

Format 1 had no evidence at first, and later had it without requiring every claim. Such a result keeps the
outcome that the checks of its time earned. The claims that those checks did not show are named in its
`earlier_release`, and are reported as not shown.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wheelyard.results.evidence import (
    BuildFacts,
    EarlierRelease,
    ImportFacts,
    Observed,
    Source,
    TestFacts,
)

_ONLY_RELEASE = "0.1.0"  # every wheelyard that wrote format 1 had this version
_LATER_CHECKS = ("contents", "floor", "oldest_python", "requirements")
LATER_AUDIT_RULES = ("case-clash", "not-executable", "page-size", "stray-package")


@dataclass(frozen=True)
class StoredTarget:
    """What a report or a manifest of format 1 says of a target, apart from its evidence."""

    source: Source
    outcome: str
    profiles: Sequence[str]
    has_wheel: bool
    was_tested: bool
    is_shard: bool = False


class _Shard(msgspec.Struct):
    count: int = 1


class _Job(msgspec.Struct):
    shard: _Shard


class _JobFile(msgspec.Struct):
    job: _Job


def holds_a_shard(target_folder: Path) -> bool:
    """Return whether the tests in a target's output directory were split into shards."""
    for path in target_folder.glob("tests/**/job.json"):
        with contextlib.suppress(msgspec.DecodeError):  # the reader of the results reports the damage
            if msgspec.json.decode(path.read_bytes(), type=_JobFile).job.shard.count > 1:
                return True
    return False


def upgrade_evidence(evidence: Observed, target: StoredTarget) -> Observed:
    """Return the evidence of a target as format 2 has it."""
    not_required = ["contents"]
    if evidence.build is None and target.has_wheel:
        not_required += ["source", "offline", "portable"]
        evidence = replace(evidence, build=BuildFacts(source=target.source, debug="debug" in target.profiles))
    elif evidence.build and evidence.build.had_network and not evidence.build.network_reason:
        not_required.append("offline")

    if evidence.imports is None and target.was_tested:
        not_required.append("stands-alone")
        evidence = replace(evidence, imports=ImportFacts())
    if evidence.tests is None and target.was_tested:
        # Only the outcome tells that arguments chose the tests, or that a `test.command` had a GPU.
        was_narrowed = target.outcome == "partial" and not target.is_shard
        facts = TestFacts(
            source=target.source,
            narrowed_by=("arguments chose the tests",) if was_narrowed else (),
            opened_device=target.outcome == "proven",
        )
        evidence = replace(evidence, tests=facts)
    return replace(
        evidence, earlier_release=EarlierRelease(_ONLY_RELEASE, tuple(not_required), _LATER_CHECKS)
    )
