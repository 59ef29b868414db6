"""Elementwise functions of the array API standard that are composed of ops, which a trace fuses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import felloe as fl
from felloe._core import Op, Tensor

if TYPE_CHECKING:
    from felloe._typing import Data

_CLIP_BELOW, _CLIP_ABOVE = Op("clip_below"), Op("clip_above")


def positive(x: Data, /) -> Tensor:
    return fl.tensor(x)


def real(x: Data, /) -> Tensor:
    """The tensor itself, as no dtype is complex."""
    return fl.tensor(x)


def conj(x: Data, /) -> Tensor:
    """The tensor itself, as no dtype is complex."""
    return fl.tensor(x)


def signbit(x: Data, /) -> Tensor:
    return fl.copysign(1, x) < 0


def logical_xor(x1: Data, x2: Data, /) -> Tensor:
    return fl.logical_or(x1, x2) ^ fl.logical_and(x1, x2)


def bitwise_invert(x: Data, /) -> Tensor:
    return ~fl.tensor(x)


def clip(x: Data, /, min: Data | None = None, max: Data | None = None) -> Tensor:
    """Limits each element, and keeps the dtype. An element at a limit keeps its gradient."""
    result = x = fl.tensor(x)
    for limit, op in ((min, _CLIP_BELOW), (max, _CLIP_ABOVE)):
        if limit is not None:
            result = op._binary(result, limit)
    return result.astype(x.dtype)


def logaddexp(x1: Data, x2: Data, /) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    first_is_larger = fl.greater(x1, x2)
    high, low = fl.where(first_is_larger, x1, x2), fl.where(first_is_larger, x2, x1)
    # Equal infinities have no difference.
    return high + fl.log1p(fl.exp(fl.where(fl.isinf(high) & (low == high), 0, low - high)))
