"""The five dtypes. Like all that `import felloe` loads, this avoids importing `typing`."""

from __future__ import annotations

import sys


class DType(str):
    """A dtype is its own name, so NumPy accepts it, and it equals NumPy's dtype of that name."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == _name_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"felloe.{self}"

    def __reduce__(self) -> tuple[object, ...]:
        return as_dtype, (str(self),)

    @property
    def name(self) -> str:
        return str(self)


# In the order of FL_DType.
DTYPES = tuple(DType(name) for name in ("bool", "int32", "int64", "float32", "float64"))
_NUMBERS = {str(dtype): number for number, dtype in enumerate(DTYPES)}
_PYTHON_TYPES = {bool: "bool", int: "int64", float: "float64"}


def _name_of(dtype: object) -> str | None:
    if isinstance(dtype, str):
        return str(dtype)
    numpy = sys.modules.get("numpy")
    is_numpy_type = numpy and isinstance(dtype, type) and issubclass(dtype, numpy.generic)
    if numpy and (is_numpy_type or isinstance(dtype, numpy.dtype)):
        return str(numpy.dtype(dtype).name)
    return _PYTHON_TYPES.get(dtype) if isinstance(dtype, type) else None


def dtype_number(dtype: object) -> int:
    name = _name_of(dtype)
    if name not in _NUMBERS:
        raise TypeError(f"dtype {dtype!r} is none of {', '.join(DTYPES)}")
    return _NUMBERS[name]


def as_dtype(dtype: object) -> DType:
    return DTYPES[dtype_number(dtype)]
