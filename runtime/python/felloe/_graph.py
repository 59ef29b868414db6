"""Finished graphs, and the engines that make them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from felloe import _flow
from felloe._core import Tensor, tensor
from felloe._dtypes import DType


class Input(NamedTuple):
    """What a graph takes, with None for the batch size. `Function.graph` accepts one for a tensor."""

    dtype: DType
    shape: tuple[int | None, ...]
    device: str = "cpu"


class Graph:
    """A finished trace. It takes its tensors flat, and returns one result by itself or several as a tuple."""

    def __init__(self, program: _flow.Program) -> None:
        self._program = program
        self._devices = [device for _, _, device in program.inputs()]

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        tensors = [*inputs, *self._in_order(named, len(inputs))] if named else list(inputs)
        for index, each in enumerate(tensors):
            if type(each) is not Tensor:
                tensors[index] = tensor(
                    each, None, self._devices[index] if index < len(self._devices) else None
                )
        outputs = self._program.call(tensors)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _in_order(self, named: dict[str, Any], first: int) -> list[Any]:
        names = self.input_names[first:]
        if set(named) != set(names):
            raise TypeError(f"the graph's inputs that remain are {names}, not {list(named)}")
        return [named[name] for name in names]

    @property
    def inputs(self) -> list[Input]:
        return [Input(*each) for each in self._program.inputs()]

    @property
    def input_names(self) -> list[str]:
        return self._program.input_names()

    @property
    def ops(self) -> list[str]:
        return self._program.ops()

    def save(self, uri: str | os.PathLike[str]) -> None:
        """Saves the graph with the tensors that it captured, for `load_graph` or C's FL_FunctionLoad."""
        self._program.save(os.fsdecode(uri))

    def to_bytes(self) -> bytes:
        return self._program.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        # As with a tensor, a logical CPU device or a worker may not exist where the graph is loaded.
        device = next((each for each in self._devices if "localhost" in each and "GPU" in each), "cpu")
        return Graph.from_bytes, (self.to_bytes(), device)

    @staticmethod
    def from_bytes(content: bytes, device: str = "cpu") -> Graph:
        return Graph(_flow.parse_program(bytes(memoryview(content)), device))


def load_graph(uri: str | os.PathLike[str], device: str = "cpu") -> Graph:
    """Loads a saved graph, and places all of it on one device."""
    return Graph(_flow.load_program(os.fsdecode(uri), device))


def engines() -> list[str]:
    """The names of the tracing engines, sorted."""
    return _flow.engine_names()


def register_engine(name: str, compile: Callable[[Graph], Graph]) -> None:
    """Adds an engine, which gets each graph as traced and returns one with the same inputs and outputs."""

    def compile_program(traced: _flow.Program) -> _flow.Program:
        graph = compile(Graph(traced))
        if not isinstance(graph, Graph):
            raise TypeError(f"engine {name!r} must return a Graph, not {type(graph).__name__}")
        return graph._program

    _flow.register_engine(name, compile_program)
