"""Which shard runs what. Pure, so that every shard derives the same plan with no coordinator.

Files are dealt out whole. One that is too heavy for a shard is dealt out by *unit*: a test function with
all of its parameters, or one test whose id spells out its parameters.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .orders import FileTiming

# A split costs imports and module fixtures, so it must gain more than noise.
_MEASURED_EXCESS = 1.1
_LEAST_GAIN_SECONDS = 0.1
# Size says little about time, so only a file that dwarfs a shard's share is split on that evidence.
_GUESSED_EXCESS = 2.0
_FILL = 1.02
_SECONDS_PER_BYTE = 1e-4
_LEAST_SECONDS = 1e-3


class SourceFile(NamedTuple):
    name: str
    size: int
    divisible: bool = True


@dataclass
class Placement:
    shards: list[int] = field(default_factory=list)
    units: dict[str, int] = field(default_factory=dict)  # of a split file, those with a timing


class _Piece(NamedTuple):
    seconds: float
    file: str
    unit: str = ""
    part: int = 0  # from 1, for the equal parts of a file whose units are unknown


def function_of(name: str) -> str:
    """`TestA::test_b[1-2]` -> `TestA::test_b`."""
    return name.partition("[")[0]


def _weights(files: Sequence[SourceFile], timings: Mapping[str, FileTiming]) -> dict[str, float]:
    measured = [file for file in files if file.name in timings]
    size = sum(file.size for file in measured)
    rate = sum(timings[file.name]["seconds"] for file in measured) / size if size else _SECONDS_PER_BYTE
    return {
        file.name: _LEAST_SECONDS
        + (timings[file.name]["seconds"] if file.name in timings else file.size * rate)
        for file in files
    }


def _pieces(file: SourceFile, weight: float, share: float, timing: FileTiming | None) -> list[_Piece]:
    if timing is None:
        heavy = weight >= share * _GUESSED_EXCESS
    else:
        heavy = weight > max(share * _MEASURED_EXCESS, share + _LEAST_GAIN_SECONDS)
    if not (heavy and file.divisible):
        return [_Piece(weight, file.name)]
    if timing and timing["units"]:
        return [_Piece(seconds, file.name, unit) for unit, seconds in timing["units"].items()]
    parts = math.ceil(round(weight / share, 6))
    return [_Piece(weight / parts, file.name, part=part + 1) for part in range(parts)]


def plan_files(
    files: Sequence[SourceFile], timings: Mapping[str, FileTiming], count: int
) -> dict[str, Placement]:
    """Deal out the heaviest pieces first, each to the lightest shard. Shards count from 1."""
    files = sorted(files)
    weights = _weights(files, timings)
    share = sum(weights.values()) / count
    pieces = [p for file in files for p in _pieces(file, weights[file.name], share, timings.get(file.name))]
    loads = dict.fromkeys(range(1, count + 1), 0.0)
    plan = {file.name: Placement() for file in files}
    for piece in sorted(pieces, key=lambda each: (-each.seconds, each)):
        placement = plan[piece.file]
        if piece.part:
            choices = [shard for shard in loads if shard not in placement.shards]
        else:  # a shard that already imports the file is the cheapest, while it has room
            choices = [shard for shard in placement.shards if loads[shard] + piece.seconds <= share * _FILL]
        shard = min(choices or loads, key=loads.__getitem__)
        loads[shard] += piece.seconds
        if shard not in placement.shards:
            placement.shards.append(shard)
        if piece.unit:
            placement.units[piece.unit] = shard
    return plan


def deal_units(placement: Placement, units: Sequence[str]) -> list[int]:
    """The shard of each collected test of a file, given the unit of each.

    A unit with no timing may have an id that differs in every process, so it goes with its whole function.
    """
    unknown = Counter(function_of(unit) for unit in units if unit not in placement.units)
    loads = dict.fromkeys(placement.shards, 0)
    homes = {}
    for function, tests in sorted(unknown.items(), key=lambda each: (-each[1], each[0])):
        homes[function] = min(loads, key=loads.__getitem__)
        loads[homes[function]] += tests
    return [placement.units.get(unit) or homes[function_of(unit)] for unit in units]
