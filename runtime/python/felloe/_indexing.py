"""Subscripts, and tensors as nested lists."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from felloe._core import Op, Tensor
from felloe._functions import reshape, take
from felloe.errors import FelloeError, OutOfRangeError

_SLICE = Op("slice")
_PREVIEW_ELEMENTS = 64


def _is_array(item: object) -> bool:
    return isinstance(item, (Tensor, list)) or getattr(item, "ndim", 0) > 0


def _expand(key: object, x: Tensor) -> list[Any]:
    """One item for each axis, and a None for each new one."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("index: there may be only one '...'")
    if used > x.ndim:
        raise IndexError(f"index: {used} indices are too many for shape {x.shape}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (x.ndim - used)
    return items


def _position(item: Any, axis: int, x: Tensor) -> int:
    if isinstance(item, bool) or not hasattr(item, "__index__"):
        raise TypeError(f"index: {item!r} is not an integer, a slice, None, '...' or an integer array")
    length = x.shape[axis]
    if not -length <= operator.index(item) < length:
        raise OutOfRangeError(f"index: {item} is out of range for axis {axis} of shape {x.shape}")
    return operator.index(item) % length


def _check_array_index(items: list[Any]) -> None:
    # NumPy pairs up several arrays, and moves an array's axes to the front if integers stand apart from it.
    advanced = [place for place, item in enumerate(items) if item is not None and not isinstance(item, slice)]
    if sum(map(_is_array, items)) > 1 or advanced[-1] - advanced[0] >= len(advanced):
        raise IndexError(
            "index: one array index is supported, with any integers next to it; use take for more"
        )


def index(x: Tensor, key: object) -> Tensor:
    items = _expand(key, x)
    bounds: list[int] = []
    shape: list[int] = []
    array = None
    for item in items:
        axis = len(bounds) // 3
        if item is None:
            shape.append(1)
            continue
        length = x.shape[axis]
        if _is_array(item):
            _check_array_index(items)
            array, item = (item, len(shape)), slice(None)
        if isinstance(item, slice):
            span = range(length)[item]
            # Python's -1 here means "before the start", which a bound spells as -length - 1.
            start, stop = (-length - 1 if bound < 0 else bound for bound in (span.start, span.stop))
            bounds += (start, stop, max(-length - 1, min(span.step, length + 1)))
            shape.append(len(span))
        else:
            position = _position(item, axis, x)
            bounds += (position, position + 1, 1)
    result = _SLICE.apply((x,), bounds)
    if result.shape != tuple(shape):
        result = reshape(result, shape)
    return result if array is None else take(result, *array)


def nest(items: list[Any], shape: tuple[int, ...]) -> Any:
    """Row-major items as nested lists."""
    for axis in range(len(shape) - 1, -1, -1):
        length = shape[axis]
        items = [items[row * length : (row + 1) * length] for row in range(math.prod(shape[:axis]))]
    return items[0]


def preview(x: Tensor) -> str:
    """The elements as nested lists. Of a large tensor, only those at the ends of each axis."""
    if x.size == 0:
        return "<0 elements>"
    shown: list[Sequence[int]] = [range(length) for length in x.shape]
    # Outer axes are cut first, and more is cut until the text is short.
    for head, tail in ((3, 3), (1, 1), (1, 0)):
        for axis, rows in enumerate(shown):
            if math.prod(map(len, shown)) > _PREVIEW_ELEMENTS and len(rows) > head + tail:
                shown[axis] = [*rows[:head], *rows[len(rows) - tail :]]
    try:
        items = x._items_at(itertools.product(*shown))
    except FelloeError as error:
        return f"<failed: {error}>"
    if x.dtype == "float32":
        items = [float(f"{item:.7g}") for item in items]
    return _describe(iter(items), shown, x.shape)


def _describe(items: Iterator[Any], shown: list[Sequence[int]], shape: tuple[int, ...]) -> str:
    if not shape:
        return repr(next(items))
    parts = []
    for row, following in itertools.pairwise([*shown[0], shape[0]]):
        parts.append(_describe(items, shown[1:], shape[1:]))
        if following > row + 1:
            parts.append("...")
    return f"[{', '.join(parts)}]"
