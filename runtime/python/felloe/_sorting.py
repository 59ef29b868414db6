"""Sorting, searching and unique values."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import felloe as fl
from felloe._core import Op, Tensor, tensor
from felloe._indexing import require_eager, true_positions

if TYPE_CHECKING:
    from felloe._typing import Data

_SORT, _ARGSORT, _SEARCHSORTED = Op("sort"), Op("argsort"), Op("searchsorted")


def argsort(x: Data, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the positions in sorted order, with NaN as the largest. The sort is always stable."""
    if not descending:
        return _ARGSORT.apply((x,), (axis,))
    backwards = fl.flip(x, axis=axis)
    return backwards.shape[axis] - 1 - fl.flip(argsort(backwards, axis=axis), axis=axis)


def sort(x: Data, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Sort along an axis, as `argsort` orders it. Gradients follow each element to its place."""
    if not descending:
        return _SORT.apply((x,), (axis,))
    return fl.flip(sort(fl.flip(x, axis=axis), axis=axis), axis=axis)


def searchsorted(x1: Data, x2: Data, /, *, side: str = "left", sorter: Data | None = None) -> Tensor:
    """Return where each of `x2` would go in the sorted vector `x1`: before equal elements, or after them."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    table = x1 if sorter is None else fl.take(x1, sorter)
    if type(x2) in (int, float):
        # Beside the table, a number would be rounded to the table's dtype.
        table = tensor(table)
        x2 = tensor(x2, None, table.device)
    return _SEARCHSORTED.apply((table, x2), (side == "right",))


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _flat(name: str, x: Data) -> Tensor:
    require_eager(name)
    return fl.reshape(x, -1)


def _starts_a_run(ordered: Tensor) -> Tensor:
    """Return whether each element differs from the one before it. Every NaN does."""
    first = fl.ones(min(ordered.size, 1), fl.bool, ordered.device)
    return fl.concat([first, ordered[1:] != ordered[:-1]])


def _run_lengths(starts: Tensor, total: int) -> Tensor:
    return fl.diff(starts, append=tensor([total], None, starts.device))


def unique_values(x: Data, /) -> Tensor:
    """Return the distinct elements in sorted order. No NaN equals another. It cannot be traced."""
    ordered = sort(_flat("unique_values", x))
    return ordered[_starts_a_run(ordered)]


def unique_counts(x: Data, /) -> UniqueCounts:
    """Return the distinct elements, and how often each occurs."""
    ordered = sort(_flat("unique_counts", x))
    starts = true_positions(_starts_a_run(ordered))
    return UniqueCounts(ordered[starts], _run_lengths(starts, ordered.size))


def unique_all(x: Data, /) -> UniqueAll:
    """Return the distinct elements, where each first occurs, which each element of `x` is, and the counts."""
    x = tensor(x)
    flat = _flat("unique_all", x)
    order = argsort(flat)
    ordered = flat[order]
    is_start = _starts_a_run(ordered)
    starts = true_positions(is_start)
    inverse = Op("scatter_add").apply((fl.cumulative_sum(is_start) - 1, order), (0, flat.size))
    return UniqueAll(
        ordered[starts], order[starts], inverse.reshape(x.shape), _run_lengths(starts, flat.size)
    )


def unique_inverse(x: Data, /) -> UniqueInverse:
    """Return the distinct elements, and the position among them of each element of `x`."""
    require_eager("unique_inverse")
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)
