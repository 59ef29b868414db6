"""Functions of the array API standard that summarise, accumulate, sort or search, composed of ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import felloe as fl
from felloe._core import Op, Tensor
from felloe._functions import along, checked_axes, checked_axis

if TYPE_CHECKING:
    from felloe._typing import Axes, Data, DTypeLike


def var(x: Data, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance. The squared deviations are divided by their count less `correction`."""
    x = fl.tensor(x)
    count = math.prod(x.shape[each] for each in checked_axes("var", axis, x.shape))
    squares = fl.square(x - fl.mean(x, axis, keepdims=True))
    return fl.sum(squares, axis, keepdims=keepdims) / (count - correction if count > correction else math.nan)


def std(x: Data, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of `var`."""
    return fl.sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def count_nonzero(x: Data, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return fl.sum(fl.tensor(x, fl.bool), axis, keepdims=keepdims)


def _lines(name: str, x: Data, axis: int | None, dtype: DTypeLike | None) -> tuple[Tensor, int]:
    x = fl.tensor(x, dtype)
    if axis is None and x.ndim != 1:
        raise ValueError(f"{name}: shape {x.shape} needs an axis")
    return x, checked_axis(name, axis or 0, x.shape)


def _starting_with(value: int, x: Tensor, axis: int) -> Tensor:
    first = fl.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), value, x.dtype, x.device)
    return fl.concat([first, x], axis)


def cumulative_sum(
    x: Data, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    x, axis = _lines("cumulative_sum", x, axis, dtype)
    sums = fl.tensor(Op("cumulative_sum").apply((x,), (axis,)), dtype)
    return _starting_with(0, sums, axis) if include_initial else sums


def cumulative_prod(
    x: Data, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    x, axis = _lines("cumulative_prod", x, axis, dtype)
    if dtype is None and not fl.isdtype(x.dtype, "real floating"):
        x = x.astype(fl.int64)
    # Each round doubles how far back an element's product reaches.
    reach = 1
    while reach < x.shape[axis]:
        x = fl.concat(
            [along(x, axis, None, reach), along(x, axis, reach, None) * along(x, axis, None, -reach)], axis
        )
        reach *= 2
    return _starting_with(1, x, axis) if include_initial else x


def diff(
    x: Data, /, *, axis: int = -1, n: int = 1, prepend: Data | None = None, append: Data | None = None
) -> Tensor:
    """The differences between neighbours, taken `n` times."""
    if n < 0:
        raise ValueError(f"diff: n must not be negative, but is {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    x = fl.concat(parts, axis) if len(parts) > 1 else fl.tensor(x)
    axis = checked_axis("diff", axis, x.shape)
    for _ in range(n):
        x = along(x, axis, 1, None) - along(x, axis, None, -1)
    return x


def argsort(x: Data, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions in sorted order, with NaN as the largest. It is always stable."""
    if not descending:
        return Op("argsort").apply((x,), (axis,))
    backwards = fl.flip(x, axis=axis)
    return backwards.shape[axis] - 1 - fl.flip(argsort(backwards, axis=axis), axis=axis)


def sort(x: Data, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Gradients follow each element to its place."""
    return fl.take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)


def searchsorted(x1: Data, x2: Data, /, *, side: str = "left", sorter: Data | None = None) -> Tensor:
    """Where each of `x2` would go into the sorted vector `x1`: before equal elements, or after them."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    table = fl.tensor(x1) if sorter is None else fl.take(x1, sorter)
    if table.ndim != 1:
        raise ValueError(f"searchsorted: shape {table.shape} is not that of a vector")
    values = fl.tensor(x2, None, table.device)
    # A binary search of all values at once. `passed` counts the elements known to come before each.
    passed, is_nan = fl.zeros_like(values, dtype=fl.int64), values != values
    for bit in reversed(range(len(table).bit_length())):
        further = fl.minimum(passed + (1 << bit), len(table))
        last = fl.take(table, further - 1, 0)
        comes_before = (
            (last < values) | (is_nan & (last == last)) if side == "left" else (last <= values) | is_nan
        )
        passed = fl.where(comes_before, further, passed)
    return passed
