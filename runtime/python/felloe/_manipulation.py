"""Functions that rearrange elements, composed of ops."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import felloe as fl
from felloe._core import Op, Tensor, compute_length
from felloe._functions import along, checked_axes, checked_axis
from felloe._indexing import require_eager

if TYPE_CHECKING:
    from felloe._typing import Axes, Data, Shape

# In the order that the op numbers them.
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _broadcast_shape(name: str, shapes: list[tuple[int, ...]]) -> list[int]:
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        common = 1
        for length in [shape[axis] for shape in shapes if len(shape) >= -axis]:
            # Symbolic lengths are checked by the ops that use the result.
            if type(common) is type(length) is int and common != length and 1 not in (common, length):
                raise ValueError(f"{name}: shapes {', '.join(map(str, shapes))} do not broadcast")
            common = compute_length("broadcast", common, length)
        result.append(common)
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
        cut = -count % compute_length("max", x.shape[each], 1)
        x = fl.concat([along(x, each, cut, None), along(x, each, None, cut)], each).reshape(x.shape)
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


def repeat(x: Data, repeats: Data, /, *, axis: int | None = None) -> Tensor:
    """Repeats each element. A tensor of counts decides the result's shape, so it cannot be traced."""
    x = fl.tensor(x) if axis is not None else fl.reshape(x, -1)
    axis = checked_axis("repeat", axis or 0, x.shape)
    if isinstance(repeats, (int, numbers.Integral)):
        count: Any = repeats
        return _repeated(x, axis, count, axis + 1)
    require_eager("repeat with a tensor of counts")
    counts = fl.tensor(repeats, None, x.device)
    if counts.size > 0 and fl.min(counts).item() < 0:
        raise ValueError("repeat: a count is negative")
    counts = fl.broadcast_to(counts, x.shape[axis])
    return fl.take(x, Op("repeat_positions").apply((counts,), (fl.sum(counts).item(),)), axis)


def _padding_widths(pad_width: Any, rank: int) -> list[tuple[int, int]]:
    given = pad_width.tolist() if hasattr(pad_width, "tolist") else pad_width
    if not isinstance(given, Sequence):
        given = [given]
    pairs = list(given) if given and isinstance(given[0], Sequence) else [given]
    if len(pairs) == 1:
        pairs *= rank
    if len(pairs) != rank or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"pad: give one width, one (before, after) pair or {rank} pairs, not {pad_width}")
    return [(pair[0], pair[-1]) for pair in pairs]


def pad(x: Data, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    """Add elements before and after each axis, as `numpy.pad` does.

    `pad_width` is one width, one `(before, after)` pair, or a pair for each axis. `mode` is "constant",
    "edge", "reflect", "symmetric" or "wrap".
    """
    if mode not in _PADDING_MODES:
        raise ValueError(f"pad: the mode must be one of {', '.join(_PADDING_MODES)}, not {mode!r}")
    x = fl.tensor(x)
    widths = [width for pair in _padding_widths(pad_width, x.ndim) for width in pair]
    constant = fl.tensor(constant_values, x.dtype, x.device)
    return Op("pad").apply((x, constant), (_PADDING_MODES.index(mode), *widths))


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
