"""The ops as functions, named as in the Python array API standard."""

from __future__ import annotations

import math

from felloe._core import Length, Op, Operand, Tensor, compute_length, from_dlpack, take_along, tensor
from felloe._dtypes import DTYPES, dtype_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from felloe._typing import Accumulation, Axes, Binary, Data, DTypeLike, Reduction, Shape, Unary


class _Ops(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        return self.setdefault(name, Op(name))


_ops = _Ops()


def _operand(x: Data) -> Tensor:
    """Parallel tensors pass through: they have the same attributes, and run their own ops."""
    return x if isinstance(x, Operand) else tensor(x)  # type: ignore[return-value]


def _integers(values: Shape) -> tuple[int, ...]:
    is_one = not hasattr(values, "__iter__") or getattr(values, "ndim", None) == 0
    return (values,) if is_one else tuple(values)  # type: ignore[arg-type, return-value]


def is_length(value: object) -> bool:
    """Return whether the value is a symbolic length, which `isinstance` takes for a Python number."""
    return type(value) is Length


def checked_axis(name: str, axis: int, shape: tuple[int, ...]) -> int:
    """Counts a negative axis from the end."""
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name}: axis {axis} is out of range for shape {shape}")
    return axis % len(shape)


def checked_axes(name: str, axes: Axes, shape: tuple[int, ...]) -> list[int]:
    """None means all of them."""
    result = [
        checked_axis(name, axis, shape) for axis in (range(len(shape)) if axes is None else _integers(axes))
    ]
    if len(set(result)) < len(result):
        raise ValueError(f"{name}: axes {axes} name an axis twice")
    return result


def along(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """A slice of one axis, which must not be negative."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _name(function: object, name: str, doc: str) -> None:
    # Pickle finds a function by its module and name.
    attributes = {"__module__": "felloe", "__name__": name, "__qualname__": name, "__doc__": doc}
    for attribute, value in attributes.items():
        setattr(function, attribute, value)


def unary(name: str) -> Unary:
    run = _ops[name]._unary

    def function(x: Data, /) -> Tensor:
        return run(x)

    _name(function, name, f"The {name} of each element.")
    return function


def binary(name: str) -> Binary:
    run = _ops[name]._binary

    def function(x1: Data, x2: Data, /) -> Tensor:
        return run(x1, x2)

    _name(function, name, f"NumPy's {name}, with its broadcasting and its result dtype.")
    return function


def reduction(name: str) -> Reduction:
    op = _ops[name]

    def function(x: Data, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        if axis is None and not keepdims:
            return op._unary(x)
        x = _operand(x)
        return op.apply((x,), (1 if keepdims else 0, *(range(x.ndim) if axis is None else _integers(axis))))

    _name(function, name, f"The {name} over one axis, several, or all.")
    return function


def accumulation(name: str) -> Accumulation:
    reduce = reduction(name)

    def function(
        x: Data, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        if dtype is None:
            return reduce(x, axis, keepdims=keepdims)
        return astype(reduce(astype(x, dtype, copy=False), axis, keepdims=keepdims), dtype, copy=False)

    _name(function, name, f"The {name} over one axis, several, or all, of the elements cast to `dtype`.")
    return function


def where(condition: Data, x1: Data, x2: Data, /) -> Tensor:
    """Elements of `x1` where `condition` holds, and of `x2` elsewhere."""
    return _ops["where"].apply((condition, x1, x2))


def astype(x: Data, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    x = _operand(x) if device is None else tensor(x, None, device)
    number = dtype_number(dtype)
    return x if not copy and x.dtype is DTYPES[number] else _ops["cast"].apply((x,), (number,))


def softmax(x: Data, /, axis: int = -1) -> Tensor:
    return _ops["softmax"].apply((x,), (axis,))


def log_softmax(x: Data, /, axis: int = -1) -> Tensor:
    return _ops["log_softmax"].apply((x,), (axis,))


def layer_norm(
    x: Data, /, weight: Data | None = None, bias: Data | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """Give the last axis a mean of 0 and a variance of 1, and then scale and shift it.

    `epsilon` is added to the variance.
    """
    result = _ops["standardize"].apply((x, epsilon))
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias


def reshape(x: Data, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, in which one length may be -1. It is a view where it can be."""
    if copy:
        x = astype(x, _operand(x).dtype)
    result = _ops["reshape"]._with_lengths(x, shape)
    if (
        copy is False
        and isinstance(x, Tensor)
        and result._has_own_elements()
        and not result._shares_memory(x)
    ):
        raise ValueError(f"reshape: no view of this tensor has shape {result.shape}, and copy=False")
    return result


def permute_dims(x: Data, /, axes: Sequence[int] | None = None) -> Tensor:
    """Reorders the axes; by default, reverses them."""
    x = _operand(x)
    return _ops["transpose"]._with_lengths(x, range(x.ndim - 1, -1, -1) if axes is None else axes)


def matrix_transpose(x: Data, /) -> Tensor:
    """Swaps the last two axes."""
    x = _operand(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: shape {x.shape} has fewer than two axes")
    return permute_dims(x, (*range(x.ndim - 2), -1, -2))


def broadcast_to(x: Data, /, shape: Shape) -> Tensor:
    return _ops["broadcast_to"]._with_lengths(x, shape)


def expand_dims(x: Data, /, axis: int = 0) -> Tensor:
    """Inserts an axis of length 1."""
    x = _operand(x)
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise ValueError(f"expand_dims: axis {axis} is out of range for shape {x.shape}")
    axis %= x.ndim + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def concat(arrays: Sequence[Data], /, axis: int | None = 0) -> Tensor:
    """Joins tensors along an axis, or flattened if it is None."""
    if axis is None:
        return concat([reshape(x, -1) for x in arrays])
    return _ops["concat"].apply(arrays, (axis,))


def stack(arrays: Sequence[Data], /, axis: int = 0) -> Tensor:
    """Joins tensors along a new axis."""
    return concat([expand_dims(x, axis) for x in arrays], axis)


def stack_nested(items: Sequence[Data], dtype: DTypeLike | None, device: str | None) -> Tensor | None:
    """Nested lists that hold tensors are joined by ops, so that gradients reach those. Others give None."""
    from felloe._flow import flatten

    leaves = flatten(items)[0]
    held = next((leaf for leaf in leaves if isinstance(leaf, Tensor)), None)
    if held is None and not any(map(is_length, leaves)):
        return None
    device = device or (None if held is None else held.device)
    return stack([tensor(item, dtype, device) for item in items])


def take(x: Data, indices: Data, /, axis: int | None = None) -> Tensor:
    """Selects along an axis, or from the flattened tensor if it is None. Indices may be negative."""
    if axis is None:
        x, axis = reshape(x, -1), 0
    return take_along(x, indices, axis)


def asarray(
    obj: Data, /, *, dtype: DTypeLike | None = None, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """As `tensor`. With `copy=False`, it shares the memory of another library's array, or else fails."""
    if copy is not False:
        result = tensor(obj, dtype, device)
        return astype(result, result.dtype) if copy and isinstance(obj, Tensor) else result
    if not hasattr(obj, "__dlpack__"):
        raise ValueError(f"asarray: a {type(obj).__name__} must be copied")
    try:
        result = from_dlpack(obj, device=device, copy=False)
    except BufferError as error:
        raise ValueError(f"asarray: {error}") from None
    if dtype is not None and result.dtype != dtype:
        raise ValueError(f"asarray: going from {result.dtype} to {dtype} needs a copy")
    return result


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """From `start` up to but without `stop`; or with one argument, from 0 up to that."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = (_number(each) for each in (start, stop, step))
    if step == 0:
        raise ValueError("arange: the step must not be 0")
    is_integral = not any(isinstance(each, float) for each in (start, stop, step))
    if any(map(is_length, (start, stop, step))):
        length = (
            (stop - start + step - (1 if step > 0 else -1)) // step
            if is_integral
            else math.ceil((stop - start) / step)
        )
        first = (
            tensor(start, dtype, device) if dtype else tensor(start, int if is_integral else float, device)
        )
        gap = tensor(start + step, first.dtype, device) - first
        return _ops["arange"].apply((first, gap), (compute_length("max", length, 0),))
    if is_integral:
        length, natural = -((start - stop) // step), "int64"
    elif math.isfinite((stop - start) / step):
        length, natural = math.ceil((stop - start) / step), "float64"
        # The quotient underflows to 0 if the step is huge, but the start is still short of the stop.
        length = max(length, start < stop if step > 0 else start > stop)
    else:
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    if dtype is not None and dtype_number(dtype) == 0:
        return arange(start, stop, step, device=device).astype(dtype)
    # As in NumPy, the first two elements are rounded to the dtype, and the others follow from them.
    first = tensor(start if length > 0 else 0, dtype or natural, device)
    second = tensor(start + step, first.dtype, device) if length > 1 else first
    return _ops["arange"].apply((first, second - first), (max(int(length), 0),))


def _number(value: Any) -> float:
    """A Python int or float, from one of those, from NumPy's scalars or from a 0-d array."""
    number = value.item() if hasattr(value, "item") else value
    if is_length(number):
        return number  # type: ignore[no-any-return]
    if not isinstance(number, (int, float)):
        raise TypeError(f"arange: {value!r} is not a real number")
    return float(number) if isinstance(number, float) else int(number)
