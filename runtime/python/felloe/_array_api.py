"""What the Python array API standard lets a library ask about felloe: its dtypes, devices and abilities."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import felloe as fl
from felloe._core import Tensor
from felloe._dtypes import DTYPES, DType, as_dtype

if TYPE_CHECKING:
    from felloe._typing import DTypeLike

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_INTEGERS, _FLOATS = DTYPES[1:3], DTYPES[3:]
_KINDS = {
    "bool": DTYPES[:1],
    "signed integer": _INTEGERS,
    "unsigned integer": (),
    "integral": _INTEGERS,
    "real floating": _FLOATS,
    "complex floating": (),
    "numeric": DTYPES[1:],
}


def namespace(api_version: str | None) -> ModuleType:
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"felloe follows the array API versions {', '.join(_VERSIONS)}, not {api_version!r}")
    return fl


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Tensor | DTypeLike) -> DType:
    return value.dtype if isinstance(value, Tensor) else as_dtype(value)


def finfo(type: Tensor | DTypeLike, /) -> FloatInfo:
    """The limits of a floating dtype."""
    dtype = _dtype_of(type)
    if dtype == "float32":
        largest = float.fromhex("0x1.fffffep127")
        return FloatInfo(32, 2.0**-23, largest, -largest, 2.0**-126, dtype)
    if dtype == "float64":
        limits = sys.float_info
        return FloatInfo(64, limits.epsilon, limits.max, -limits.max, limits.min, dtype)
    raise ValueError(f"finfo: {dtype} is not a floating dtype")


def iinfo(type: Tensor | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype not in _INTEGERS:
        raise ValueError(f"iinfo: {dtype} is not an integer dtype")
    bits = 32 if dtype == "int32" else 64
    return IntegerInfo(bits, (1 << bits - 1) - 1, -(1 << bits - 1), dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | str | tuple[DTypeLike | str, ...]) -> bool:
    """Whether the dtype is `kind`, which is a dtype, a name such as "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return as_dtype(dtype) in _KINDS[kind]
    return as_dtype(dtype) == as_dtype(kind)


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | float) -> DType:
    """The dtype in which these would be added."""
    numbers = [each for each in arrays_and_dtypes if type(each) in (bool, int, float)]
    dtypes = [_dtype_of(each) for each in arrays_and_dtypes if type(each) not in (bool, int, float)]
    if not dtypes:
        raise ValueError("result_type: needs at least one tensor or dtype")
    result = max(dtypes, key=DTYPES.index)
    if result in _FLOATS:
        return fl.float64 if any(dtype in _INTEGERS for dtype in dtypes) else result
    if any(type(number) is float for number in numbers):
        return fl.float64
    return fl.int64 if result == "bool" and any(type(number) is int for number in numbers) else result


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promotion leads from the one dtype to the other."""
    return result_type(from_, to) == as_dtype(to)


class __array_namespace_info__:
    """The standard's inspection interface. Every device has every dtype."""

    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 16}

    def devices(self) -> list[str]:
        return list(fl.devices())

    def default_device(self) -> str:
        return fl.tensor(0).device

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        return {"real floating": fl.float64, "integral": fl.int64, "indexing": fl.int64}

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        return {dtype.name: dtype for dtype in DTYPES if kind is None or isdtype(dtype, kind)}
