"""Functions of the array API standard that summarise or accumulate, composed of ops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import felloe as fl
from felloe._core import Op, Tensor
from felloe._functions import along, checked_axes, checked_axis, is_length

if TYPE_CHECKING:
    from felloe._typing import Axes, Data, DTypeLike


def var(x: Data, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance. The squared deviations are divided by their count less `correction`."""
    x = fl.tensor(x)
    count = math.prod(x.shape[each] for each in checked_axes("var", axis, x.shape))
    squares = fl.square(x - fl.mean(x, axis, keepdims=True))
    total, freedom = fl.sum(squares, axis, keepdims=keepdims), count - correction
    if is_length(freedom):
        # Comparing in Python would limit the graph to the sizes on one side of the comparison.
        divisor = fl.tensor(freedom, total.dtype)
        return total / fl.where(divisor > 0, divisor, math.nan)
    return total / (freedom if freedom > 0 else math.nan)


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
    products = fl.tensor(Op("cumulative_prod").apply((x,), (axis,)), dtype)
    return _starting_with(1, products, axis) if include_initial else products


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
