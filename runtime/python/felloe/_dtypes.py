"""The five dtypes. Like all that `import felloe` loads, this avoids importing `typing`."""

from __future__ import annotations

import sys

# In the order of FL_DType.
NAMES = ("bool", "int32", "int64", "float32", "float64")
_NUMBERS = {name: number for number, name in enumerate(NAMES)}
_PYTHON_TYPES = {bool: "bool", int: "int64", float: "float64"}


class DType:
    """The type of a tensor's elements. It equals its name, and NumPy's dtype of that name."""

    __slots__ = ("_number",)

    def __init__(self, name: str) -> None:
        self._number = dtype_number(name)

    @property
    def name(self) -> str:
        return NAMES[self._number]

    @property
    def dtype(self) -> object:
        """NumPy's dtype of this name. NumPy looks for this attribute, and so accepts felloe's dtypes."""
        import numpy

        return numpy.dtype(self.name)

    __numpy_dtype__ = dtype

    def __eq__(self, other: object) -> bool:
        return self is other or self.name == _name_of(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __format__(self, specification: str) -> str:
        return format(self.name, specification)

    def __repr__(self) -> str:
        return f"felloe.{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return as_dtype, (self.name,)


def _name_of(dtype: object) -> str | None:
    if isinstance(dtype, (str, DType)):
        return str(dtype)
    numpy = sys.modules.get("numpy")
    is_numpy_type = numpy and isinstance(dtype, type) and issubclass(dtype, numpy.generic)
    if numpy and (is_numpy_type or isinstance(dtype, numpy.dtype)):
        return str(numpy.dtype(dtype).name)
    return _PYTHON_TYPES.get(dtype) if isinstance(dtype, type) else None


def dtype_number(dtype: object) -> int:
    if type(dtype) is DType:
        return dtype._number
    name = _name_of(dtype)
    if name not in _NUMBERS:
        raise TypeError(f"dtype {dtype!r} is none of {', '.join(NAMES)}")
    return _NUMBERS[name]


DTYPES = tuple(DType(name) for name in NAMES)


def as_dtype(dtype: object) -> DType:
    return DTYPES[dtype_number(dtype)]
