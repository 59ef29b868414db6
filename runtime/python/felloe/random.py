"""Seeded random numbers. There is no hidden state: one seed always gives the same numbers.

A seed is an integer, or a 0-d integer tensor, which lets a traced function draw anew at each call. Use each
seed once, and `split` it for more. The generator is SplitMix64, which is not fit for cryptography.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import felloe as fl
from felloe._core import Op, Tensor

if TYPE_CHECKING:
    from felloe._typing import DTypeLike, Shape

__all__ = ["integers", "normal", "permutation", "split", "uniform"]

_RANDOM_BITS = Op("random_bits")


def _bits(seed: int | Tensor, shape: Shape, device: str | None) -> Tensor:
    return _RANDOM_BITS._with_lengths(fl.tensor(seed, None, device), shape)


def split(seed: int | Tensor, count: int = 2) -> list[Tensor]:
    """Seeds whose numbers are independent of each other's."""
    return list(_bits(seed, count, None))


def uniform(
    seed: int | Tensor, shape: Shape = (), *, dtype: DTypeLike = "float64", device: str | None = None
) -> Tensor:
    """Floats from 0 up to but without 1."""
    spacing = fl.finfo(dtype).eps / 2
    return (_bits(seed, shape, device) & int(1 / spacing) - 1).astype(dtype) * spacing


def normal(
    seed: int | Tensor, shape: Shape = (), *, dtype: DTypeLike = "float64", device: str | None = None
) -> Tensor:
    """Floats with a mean of 0 and a standard deviation of 1, by the Box-Muller transform."""
    radius, angle = (uniform(each, shape, dtype=dtype, device=device) for each in split(seed))
    return fl.sqrt(-2 * fl.log(1 - radius)) * fl.cos(2 * math.pi * angle)


def integers(
    seed: int | Tensor,
    low: int,
    high: int,
    shape: Shape = (),
    *,
    dtype: DTypeLike = "int64",
    device: str | None = None,
) -> Tensor:
    """Integers from `low` up to but without `high`, of which there may be up to 2**48."""
    limits = fl.iinfo(dtype)
    if not limits.min <= low < high <= limits.max + 1 or high - low > 2**48:
        raise ValueError(
            f"integers: [{low}, {high}) must hold from 1 to 2**48 numbers, all of them {limits.dtype}"
        )
    # The limit keeps the remainder's bias below one part in 65,536.
    return (_bits(seed, shape, device) % (high - low) + low).astype(dtype)


def permutation(seed: int | Tensor, count: int, *, device: str | None = None) -> Tensor:
    """The integers from 0 up to but without `count`, in random order."""
    return fl.argsort(_bits(seed, count, device))
