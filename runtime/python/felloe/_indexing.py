"""Selects and replaces elements by index arrays and masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import felloe as fl
from felloe._core import Op, Tensor, as_indices
from felloe._flow import is_tracing
from felloe._functions import checked_axis
from felloe.errors import FailedPreconditionError

if TYPE_CHECKING:
    from felloe._typing import Data

_ARANGE, _REPEAT_POSITIONS = Op("arange"), Op("repeat_positions")
_TAKE_POINTS, _TAKE_WHERE = Op("take_points"), Op("take_where")


def require_eager(what: str) -> None:
    """Refuse an operation whose result's shape depends on the data, if a trace is being made."""
    if is_tracing():
        raise FailedPreconditionError(
            f"{what} gives a shape that depends on the data, which a graph cannot hold; "
            "use it outside the traced function, or keep the shape with where"
        )


def true_positions(mask: Tensor) -> Tensor:
    """Return the row-major positions of the true elements."""
    return _REPEAT_POSITIONS.apply((mask.reshape(-1),), (fl.sum(mask).item(),))


def nonzero(x: Data, /) -> tuple[Tensor, ...]:
    """Return the indices of the nonzero elements, with a tensor for each axis. It cannot be traced."""
    require_eager("nonzero")
    mask = fl.tensor(x, fl.bool)
    if mask.ndim == 0:
        raise ValueError("nonzero: a 0-d tensor has no indices; reshape it to one axis first")
    rest, indices = true_positions(mask), []
    for length in mask.shape[:0:-1]:
        quotient = rest // length
        indices.append(rest - quotient * length)
        rest = quotient
    return rest, *reversed(indices)


def _is_array(item: object) -> bool:
    return isinstance(item, (Tensor, list)) or getattr(item, "ndim", 0) > 0


def _is_mask(item: object) -> bool:
    return isinstance(item, Tensor) and item.dtype is fl.bool


def _check_mask(mask: Tensor, shape: tuple[int, ...], axis: int) -> None:
    require_eager("a boolean mask")
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(f"index: a mask of shape {mask.shape} does not match shape {shape} at axis {axis}")


def advanced_subscript(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Return `x[key]` for a key with masks or several index arrays, by NumPy's rules."""
    items = [as_indices(item, x.device) if _is_array(item) else item for item in key]
    if len(items) == 1 and _is_mask(items[0]) and items[0].ndim == x.ndim:
        _check_mask(items[0], x.shape, 0)
        return _TAKE_WHERE.apply((x.reshape(-1), items[0].reshape(-1)), (fl.sum(items[0]).item(),))

    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    if used > x.ndim:
        raise IndexError(f"index: {used} indices are too many for shape {x.shape}")
    basic: list[Any] = []  # The key with each array replaced by a whole axis.
    indices: dict[int, Any] = {}  # By the axis of `x[basic]`.
    places = []  # Where the arrays and the integers stand in the key.
    axis = 0
    for place, item in enumerate(items):
        if item is ...:
            basic += [slice(None)] * (x.ndim - used)
            axis += x.ndim - used
            continue
        if item is None or isinstance(item, slice):
            basic.append(item)
            axis += item is not None
            continue
        places.append(place)
        arrays = [item]
        if _is_mask(item):
            _check_mask(item, x.shape, axis)
            arrays = list(nonzero(item if item.ndim > 0 else item[None]))
        for array in arrays:
            indices[len(basic)] = array
            is_new_axis = _is_mask(item) and item.ndim == 0
            basic.append(None if is_new_axis else slice(None))
            axis += not is_new_axis

    table = fl.moveaxis(x[tuple(basic)], list(indices), range(len(indices)))
    points = _TAKE_POINTS.apply([table, *(as_indices(each, x.device) for each in indices.values())])
    # The arrays' axes stay in front unless the arrays stand side by side in the key.
    if places[-1] - places[0] >= len(places):
        return points
    count = points.ndim - (table.ndim - len(indices))
    return fl.moveaxis(points, range(count), range(min(indices), min(indices) + count))


def take_along_axis(x: Data, indices: Data, /, *, axis: int = -1) -> Tensor:
    """Select from each line along an axis by that line's own indices."""
    x = fl.tensor(x)
    indices = as_indices(indices, x.device)
    shape, device = x.shape, x.device
    axis = checked_axis("take_along_axis", axis, shape)
    if indices.ndim != len(shape):
        raise ValueError(f"take_along_axis: shapes {shape} and {indices.shape} must have equally many axes")
    start, step = fl.zeros((), fl.int64).to(device), fl.ones((), fl.int64).to(device)
    grid = [x]
    for each, length in enumerate(shape):
        if each == axis:
            grid.append(indices)
        else:
            grid.append(
                _ARANGE.apply((start, step), (length,)).reshape(length, *[1] * (len(shape) - 1 - each))
            )
    return _TAKE_POINTS.apply(grid)


def _scatter_operands(
    name: str, x: Data, indices: Data, updates: Data, axis: int
) -> tuple[Tensor, Tensor, Tensor, int]:
    """Return `x`, the indices as a vector, the updates in the shape that `take` would give, and the axis."""
    x = fl.tensor(x)
    axis = checked_axis(name, axis, x.shape)
    indices = as_indices(indices, x.device)
    if not fl.isdtype(indices.dtype, "integral"):
        raise ValueError(f"{name}: indices must be integers, not {indices.dtype}; for a mask, use where")
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    values = fl.broadcast_to(fl.tensor(updates, x.dtype, x.device), (*before, *indices.shape, *after))
    return x, indices.reshape(indices.size), values.reshape(*before, indices.size, *after), axis


def scatter(x: Data, indices: Data, updates: Data, /, *, axis: int = 0) -> Tensor:
    """Return `x` with the elements that `take(x, indices, axis)` selects replaced by `updates`.

    The updates are broadcast, and cast to the dtype of `x`. If an index repeats, its last update wins.
    """
    x, indices, updates, axis = _scatter_operands("scatter", x, indices, updates, axis)
    sources = Op("scatter_positions").apply((indices,), (x.shape[axis],))
    return fl.take(fl.concat([x, updates], axis), sources, axis)


def scatter_add(x: Data, indices: Data, updates: Data, /, *, axis: int = 0) -> Tensor:
    """Return `x` with `updates` added to the elements that `take(x, indices, axis)` selects.

    The updates are broadcast, and cast to the dtype of `x`. If an index repeats, all its updates are added.
    """
    x, indices, updates, axis = _scatter_operands("scatter_add", x, indices, updates, axis)
    return x + Op("scatter_add").apply((updates, indices), (axis, x.shape[axis])).astype(x.dtype)
