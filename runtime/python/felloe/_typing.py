"""Types for annotations. Only type checkers import this."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from felloe._core import Operand, Tensor


class _HasArray(Protocol):
    def __array__(self) -> Any: ...


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


Data: TypeAlias = "Operand | float | Sequence[Any] | _HasArray | _HasDLPack"
DTypeLike: TypeAlias = Any
Shape: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None


class Unary(Protocol):
    def __call__(self, x: Data, /) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x1: Data, x2: Data, /) -> Tensor: ...


class Reduction(Protocol):
    def __call__(self, x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor: ...


class Accumulation(Protocol):
    def __call__(
        self, x: Data, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor: ...
