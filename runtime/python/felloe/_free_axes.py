"""Chooses the example sizes at which a function with free axes is traced."""

from __future__ import annotations

import builtins
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from felloe._core import Tensor
from felloe._inputs import Axis, Input, with_names
from felloe.errors import InvalidArgumentError

_Result = TypeVar("_Result")

# The first attempt gives the axes different sizes, so that no comparison between them holds by chance. The
# later ones suit functions that need equal, even, small or large sizes.
_FIRST_SIZE = 7
_LATER_SIZES = (8, 2, 1, 96, 2**8 * 3**2 * 5**3 * 7)


def _attempts(inputs: Iterable[Input]) -> list[dict[str, int]]:
    axes = [length for each in inputs for length in with_names(each.shape) if isinstance(length, str)]
    given: dict[str, int] = {}
    for axis in axes:
        if isinstance(axis, Axis) and given.setdefault(axis, axis.example) != axis.example:
            raise InvalidArgumentError(f"'{axis}' has two example sizes, {given[axis]} and {axis.example}")
    names = list(dict.fromkeys(map(str, axes)))
    attempts = [{name: given.get(name, _FIRST_SIZE + 2 * place) for place, name in enumerate(names)}]
    if len(given) < len(names):
        attempts += [{name: given.get(name, size) for name in names} for size in _LATER_SIZES]
    return attempts


class _SymbolicLen:
    """Replaces the built-in `len` while any thread traces with free axes.

    Python turns the result of `__len__` into a plain integer, so a tensor cannot return a symbolic length
    from that method. The replacement treats every other object as the built-in does.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._original = builtins.len

    def __call__(self, value: Any, /) -> int:
        if type(value) is Tensor and value.ndim > 0:
            return value.shape[0]
        return self._original(value)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            vars(builtins)["len"] = self
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    vars(builtins)["len"] = self._original


_symbolic_len = _SymbolicLen()


def has_free_axes(described: Input) -> bool:
    return any(length is None or isinstance(length, str) for length in described.shape)


def trace_at_some_sizes(inputs: Iterable[Input], trace: Callable[[dict[str, int]], _Result]) -> _Result:
    """Call `trace` with example sizes until the function accepts some.

    The sizes do not affect what the graph computes. They decide only which conditions it gets.
    """
    attempts, errors = _attempts(inputs), []
    with _symbolic_len.installed():
        for examples in attempts:
            try:
                return trace(examples)
            except (ValueError, IndexError, AssertionError) as error:
                errors.append(error)
    sizes = ", ".join(f"{name} = {size}" for name, size in attempts[0].items())
    raise InvalidArgumentError(
        f"{errors[0]}\nThe function was traced with the example sizes {sizes}. "
        "If it needs others, name the axis with felloe.Axis(name, example)."
    ) from errors[0]
