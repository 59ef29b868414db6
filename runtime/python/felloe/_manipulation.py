"""Functions of the array API standard that rearrange or select elements, composed of ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import felloe as fl
from felloe._core import Tensor
from felloe._functions import along, checked_axes, checked_axis

if TYPE_CHECKING:
    from felloe._typing import Axes, Data, Shape


def _broadcast_shape(name: str, shapes: list[tuple[int, ...]]) -> list[int]:
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(lengths) > 1:
            raise ValueError(f"{name}: shapes {', '.join(map(str, shapes))} do not broadcast")
        result.append(max(lengths, default=1))
    return result


def broadcast_arrays(*arrays: Data) -> list[Tensor]:
    tensors = [fl.tensor(x) for x in arrays]
    shape = _broadcast_shape("broadcast_arrays", [x.shape for x in tensors])
    return [fl.broadcast_to(x, shape) for x in tensors]


def flip(x: Data, /, *, axis: Axes = None) -> Tensor:
    """Reverses some axes, or all."""
    x = fl.tensor(x)
    axes = checked_axes("flip", axis, x.shape)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


def moveaxis(x: Data, source: Shape, destination: Shape, /) -> Tensor:
    x = fl.tensor(x)
    sources, destinations = (checked_axes("moveaxis", axes, x.shape) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: there are {len(sources)} sources for {len(destinations)} destinations")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return fl.permute_dims(x, order)


def squeeze(x: Data, /, axis: Shape) -> Tensor:
    """Drops axes of length 1."""
    x = fl.tensor(x)
    axes = checked_axes("squeeze", axis, x.shape)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axes {axes} of shape {x.shape} do not all have length 1")
    return x.reshape([length for each, length in enumerate(x.shape) if each not in axes])


def unstack(x: Data, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


def roll(x: Data, /, shift: Shape, *, axis: Axes = None) -> Tensor:
    """Shifts elements along axes, and brings those that fall off round to the start."""
    x = fl.tensor(x)
    if axis is None:
        return roll(x.reshape(-1), shift, axis=0).reshape(x.shape)
    axes = checked_axes("roll", axis, x.shape)
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    if len(shifts) != len(axes):
        raise ValueError(f"roll: there are {len(shifts)} shifts for {len(axes)} axes")
    for each, count in zip(axes, shifts, strict=True):
        cut = -count % max(x.shape[each], 1)
        x = fl.concat([along(x, each, cut, None), along(x, each, None, cut)], each)
    return x


def tile(x: Data, repetitions: Sequence[int], /) -> Tensor:
    """Repeats the whole tensor along each axis."""
    x = fl.tensor(x)
    counts = [1] * (x.ndim - len(repetitions)) + list(repetitions)
    x = x.reshape([1] * (len(counts) - x.ndim) + list(x.shape))
    for axis, count in reversed(list(enumerate(counts))):
        x = _repeated(x, axis, count, axis)
    return x


def _repeated(x: Tensor, axis: int, count: int, new_axis: int) -> Tensor:
    """Broadcasts along a new axis next to `axis`, and joins the two."""
    shape = x.shape
    copies = fl.broadcast_to(fl.expand_dims(x, new_axis), (*shape[:new_axis], count, *shape[new_axis:]))
    return copies.reshape(*shape[:axis], shape[axis] * count, *shape[axis + 1 :])


def repeat(x: Data, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeats each element. A tensor of counts decides the result's shape, so it cannot be traced."""
    x = fl.tensor(x) if axis is not None else fl.reshape(x, -1)
    axis = checked_axis("repeat", axis or 0, x.shape)
    if not isinstance(repeats, Tensor):
        return _repeated(x, axis, repeats, axis + 1)
    if fl.any(repeats < 0):
        raise ValueError("repeat: a count is negative")
    counts = fl.broadcast_to(repeats, x.shape[axis])
    positions = fl.arange(fl.sum(counts).item(), device=x.device)
    return fl.take(x, fl.searchsorted(fl.cumulative_sum(counts), positions, side="right"), axis)


def take_pointwise(x: Tensor, indices: Sequence[Data]) -> Tensor:
    """`x[i, j, ...]`: an integer or an integer array for each of the first axes, broadcast together."""
    count = len(indices)
    flat = fl.tensor(0, None, x.device)
    for length, index in zip(x.shape, indices, strict=False):
        # Taking from a range checks each index, and counts negative ones from the end.
        flat = flat * length + fl.take(fl.arange(length, device=x.device), index, 0)
    return fl.take(x.reshape(math.prod(x.shape[:count]), *x.shape[count:]), flat, 0)


def take_along_axis(x: Data, indices: Data, /, *, axis: int = -1) -> Tensor:
    """Selects from each line along an axis by that line's own indices."""
    x = fl.tensor(x)
    indices = fl.tensor(indices, None, x.device)
    axis = checked_axis("take_along_axis", axis, x.shape)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {indices.shape} must have equally many axes")
    grid = [
        fl.arange(length, device=x.device)[(..., *[None] * (x.ndim - 1 - each))]
        for each, length in enumerate(x.shape)
    ]
    grid[axis] = indices
    return take_pointwise(x, grid)


def tensordot(x1: Data, x2: Data, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Sums products over the last `axes` axes of one and the first of the other, or over those listed."""
    a, b = fl.tensor(x1), fl.tensor(x2)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    a = moveaxis(a, left, range(-len(left), 0))
    b = moveaxis(b, right, range(len(right)))
    rows, depth, columns = a.shape[: a.ndim - len(left)], b.shape[: len(right)], b.shape[len(right) :]
    if a.shape[len(rows) :] != depth:
        raise ValueError(f"tensordot: the lengths {a.shape[len(rows) :]} and {depth} must be equal")
    product = a.reshape(math.prod(rows), math.prod(depth)) @ b.reshape(math.prod(depth), math.prod(columns))
    return product.reshape(rows + columns)


def vecdot(x1: Data, x2: Data, /, *, axis: int = -1) -> Tensor:
    """Dot products along one axis, with the others broadcast."""
    return (moveaxis(x1, axis, -1)[..., None, :] @ moveaxis(x2, axis, -1)[..., None])[..., 0, 0]
