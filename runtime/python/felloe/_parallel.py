"""Several devices that run the same work at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from felloe import _flow
from felloe._autodiff import this_thread
from felloe._core import Op, Operand, Tensor, current_context, tensor
from felloe._dtypes import DType
from felloe._flow import flatten, is_cancelled, leaves_like, unflatten
from felloe.errors import CancelledError, FelloeError, InvalidArgumentError

if TYPE_CHECKING:
    from felloe._typing import Data

__all__ = ["ParallelDevice", "ParallelTensor", "is_cancelled"]


class ParallelTensor(Operand):
    """A tensor on each component of a parallel device. Operators and ops run on all of them at once."""

    def __init__(self, device: ParallelDevice, components: _flow.Components) -> None:
        self.device = device
        self._components = components

    def unpack(self) -> list[Tensor]:
        return self._components.unpack()

    @property
    def dtype(self) -> DType:
        return self.unpack()[0].dtype

    @property
    def ndim(self) -> int:
        return self.unpack()[0].ndim

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = [component.shape for component in self.unpack()]
        if len(set(shapes)) > 1:
            raise InvalidArgumentError(f"the components have different shapes: {shapes}")
        return shapes[0]

    def __bool__(self) -> bool:
        raise TypeError("a parallel tensor has no truth value; unpack it first")

    def __repr__(self) -> str:
        return f"ParallelTensor({self.unpack()})"

    def _apply(self, op: Op, operands: Sequence[Any], attributes: Sequence[int]) -> ParallelTensor:
        # Numbers take their dtype from the operands beside them, as they do for one device.
        samples = op._as_tensors(
            [each.unpack()[0] if isinstance(each, ParallelTensor) else each for each in operands]
        )
        inputs = []
        for operand, sample in zip(operands, samples, strict=True):
            if isinstance(operand, Tensor):
                raise InvalidArgumentError(
                    f"{op.name}: a tensor on {operand.device} met a parallel one; replicate it first"
                )
            inputs.append(
                (
                    operand if isinstance(operand, ParallelTensor) else self.device.replicate(sample)
                )._components
            )
        return ParallelTensor(self.device, self.device._team.run_op(op, tuple(inputs), attributes))


class ParallelDevice:
    """Runs work on several devices, a thread for each. Logical CPUs, such as "cpu:1", are made as needed."""

    def __init__(self, devices: Iterable[str]) -> None:
        if isinstance(devices, str):
            raise TypeError(f"ParallelDevice takes a list of device names, not {devices!r}")
        self._context = current_context()
        self._team = _flow.Team(devices)

    @property
    def devices(self) -> tuple[str, ...]:
        return self._team.names

    def __repr__(self) -> str:
        return f"ParallelDevice({list(self.devices)})"

    def pack(self, components: Iterable[Data]) -> ParallelTensor:
        """Moves one tensor to each device."""
        return ParallelTensor(self, self._team.pack([tensor(component) for component in components]))

    def replicate(self, x: Data) -> ParallelTensor:
        return self.pack([tensor(x)] * len(self.devices))

    def unpack(self, x: ParallelTensor) -> list[Tensor]:
        return self._own(x).unpack()

    def all_reduce_sum(self, x: ParallelTensor) -> ParallelTensor:
        """The sum of the components, on every device."""
        return ParallelTensor(self, self._team.all_reduce_sum(self._own(x)._components))

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls `function` on each device's thread, with that device's component of each parallel tensor.

        Tensors in the results are packed, and other values become a tuple with an item for each device.
        If one call fails, the others are cancelled at their next op, and its exception is raised once all
        have ended.
        """
        leaves, structure = flatten(args)
        columns = [
            self.unpack(leaf) if isinstance(leaf, ParallelTensor) else [leaf] * len(self.devices)
            for leaf in leaves
        ]
        results: list[Any] = [None] * len(self.devices)
        failures: list[BaseException] = []
        tapes = this_thread.tapes

        def task(index: int) -> None:
            this_thread.tapes = tapes
            try:
                with self._context:
                    results[index] = function(*unflatten(structure, [column[index] for column in columns]))
            except BaseException as error:
                failures.append(error)
                raise

        try:
            self._team.run_task(task)
        except FelloeError:
            if not failures:
                raise
        if failures:
            raise min(failures, key=lambda error: isinstance(error, CancelledError))
        return self._gather(results)

    def _own(self, x: ParallelTensor) -> ParallelTensor:
        if not isinstance(x, ParallelTensor):
            raise TypeError(f"expected a ParallelTensor, not {type(x).__name__}; pack or replicate it first")
        if x.device.devices != self.devices:
            raise InvalidArgumentError(f"the parallel tensor is on {x.device}, not on {self}")
        return x

    def _gather(self, results: list[Any]) -> Any:
        structure = flatten(results[0])[1]
        rows = [leaves_like(structure, result) for result in results]
        if len({len(row) for row in rows}) > 1:
            raise InvalidArgumentError(
                f"the devices returned different numbers of values: {[len(row) for row in rows]}"
            )
        return unflatten(structure, map(self._gather_leaf, zip(*rows, strict=True)))

    def _gather_leaf(self, column: tuple[Any, ...]) -> Any:
        if all(isinstance(item, Tensor) for item in column):
            return self.pack(column)
        return None if all(item is None for item in column) else column
