"""Describes the inputs of a graph, and their free axes."""

from __future__ import annotations

from typing import NamedTuple

from felloe._dtypes import DType

# The names of the first, second and later `None` in a shape.
_UNNAMED = ("batch_size", *(f"free_axis_{number}" for number in range(2, 17)))


class Axis(str):
    """The name of a free axis, with the size at which to trace it.

    The example size decides which way Python branches on the size go, and so which sizes the graph takes.
    """

    example: int

    def __new__(cls, name: str, example: int) -> Axis:
        axis = super().__new__(cls, name)
        axis.example = example
        return axis

    def __reduce__(self) -> tuple[object, ...]:
        return Axis, (str(self), self.example)


class Input(NamedTuple):
    """A tensor that a graph takes. `Function.graph` accepts one in place of a tensor.

    A string in the shape names a free axis, and `None` is the batch size. A second `None` in one shape is
    another free axis.
    """

    dtype: DType
    shape: tuple[int | str | None, ...]
    device: str = "cpu"


def with_names(shape: tuple[int | str | None, ...]) -> tuple[int | str, ...]:
    """Return the shape with a name in place of each `None`."""
    if len(shape) > len(_UNNAMED):
        raise ValueError(f"a tensor may have at most {len(_UNNAMED)} axes, not {len(shape)}")
    names = iter(_UNNAMED)
    return tuple(next(names) if length is None else length for length in shape)


def without_default_names(shape: tuple[int | str, ...]) -> tuple[int | str | None, ...]:
    """Return the shape as it was before `with_names`."""
    return tuple(None if length in _UNNAMED else length for length in shape)
