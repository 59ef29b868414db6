"""Judges a coverage threshold once, on what all the processes of all the shards measured together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelyard.results.records import Recording, Threshold


def _percentage(parts: Sequence[Threshold]) -> float:
    totals: dict[str, int] = {}
    missing: dict[str, set[str]] = {}
    for part in parts:
        for file, (total, not_run) in part.files.items():
            totals[file] = total
            missing[file] = missing.get(file, set(not_run)).intersection(not_run)
    if not totals:
        return 0.0
    everything = sum(totals.values())
    return 100 * (1 - sum(map(len, missing.values())) / everything) if everything else 100.0


def missed_thresholds(recordings: Sequence[Recording]) -> Iterator[str]:
    by_tool = defaultdict(list)
    for part in (part for recording in recordings for part in recording.thresholds):
        by_tool[part.tool].append(part)
    for parts in by_tool.values():
        reached, least, precision = _percentage(parts), parts[0].least, parts[0].precision
        # As coverage.py has it: the figure is rounded, but never up to 100.
        if round(reached, precision) < least or (least == 100 and reached < 100):
            yield f"coverage is {reached:.2f}%, under the threshold (fail-under) of {least:g}%"
