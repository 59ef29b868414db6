"""Tensors as nested lists, and as text."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from felloe._core import Tensor
from felloe.errors import FelloeError

_PREVIEW_ELEMENTS = 64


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
