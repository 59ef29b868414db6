"""Functions of the array API standard that make tensors, composed of ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import felloe as fl
from felloe._core import Op, Tensor, compute_length

if TYPE_CHECKING:
    from felloe._typing import Data, DTypeLike, Shape


def empty(shape: Shape, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Zeros: a tensor cannot be written afterwards."""
    return fl.zeros(shape, dtype, device)


def full_like(
    x: Tensor, /, fill_value: float, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return fl.full(x.shape, fill_value, x.dtype if dtype is None else dtype, device or x.device)


def zeros_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """Zeros: a tensor cannot be written afterwards."""
    return full_like(x, 0, dtype=dtype, device=device)


def _diagonals(rows: int, columns: int, k: int, device: str | None) -> tuple[Tensor, Tensor]:
    """A column and a row that are equal on diagonal `k`, and of which the row is larger above it."""
    return fl.arange(k, rows + k, device=device)[:, None], fl.arange(columns, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Ones on diagonal `k`, and zeros elsewhere."""
    columns = n_rows if n_cols is None else n_cols
    if n_rows < 0 or columns < 0:
        raise ValueError(f"shape {(n_rows, columns)} has a negative length")
    first_row = compute_length("max", -k, 0)
    rows = fl.arange(first_row, compute_length("min", n_rows, columns - k), device=device)
    ones = fl.ones(rows.shape, dtype, device)
    flat = Op("scatter_add").apply((ones, rows * (columns + 1) + k), (0, n_rows * columns))
    return flat.reshape(n_rows, columns).astype(ones.dtype)


def _triangle(name: str, x: Data, k: int, keeps: Any) -> Tensor:
    x = fl.tensor(x)
    if x.ndim < 2:
        raise ValueError(f"{name}: shape {x.shape} has fewer than two axes")
    return fl.where(keeps(*_diagonals(x.shape[-2], x.shape[-1], k, x.device)), x, False)


def tril(x: Data, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`."""
    return _triangle("tril", x, k, fl.greater_equal)


def triu(x: Data, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    return _triangle("triu", x, k, fl.less_equal)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers."""
    if num < 0:
        raise ValueError(f"linspace: the count must not be negative, but is {num}")
    start, stop = float(start), float(stop)
    ends_at_stop = endpoint and num > 1
    gaps = num - ends_at_stop
    values = Op("arange").apply((fl.tensor(start, None, device), (stop - start) / max(gaps, 1)), (gaps,))
    if ends_at_stop:
        values = fl.concat([values, [stop]])
    return fl.tensor(values, dtype)


def meshgrid(*arrays: Data, indexing: str = "xy") -> list[Tensor]:
    """Coordinate grids from vectors. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        fl.reshape(x, [-1 if each == axis else 1 for each in range(len(axes))])
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return fl.broadcast_arrays(*lines)
