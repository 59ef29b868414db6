"""Finished graphs, and the engines that make them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from felloe import _flow
from felloe._core import Tensor, tensor
from felloe._inputs import Input, without_default_names


def leaf_paths(name: object, structure: Any) -> Iterator[str]:
    """Yield a name for each leaf of a structure, such as "layers.0.bias"."""
    if structure is None:
        yield str(name)
        return
    kind, keys, children = structure
    for key, child in zip(keys or getattr(kind, "_fields", range(len(children))), children, strict=True):
        yield from leaf_paths(f"{name}.{key}", child)


def _by_path(trees: dict[str, Any], names: list[str]) -> dict[str, Tensor]:
    """Flatten nested values. A list whose own name is among `names` is the data of one tensor."""
    tensors: dict[str, Tensor] = {}
    for name, tree in trees.items():
        leaves, structure = ([tree], None) if name in names else _flow.flatten(tree)
        tensors.update(zip(leaf_paths(name, structure), map(tensor, leaves), strict=True))
    return tensors


class Graph:
    """A finished trace. It takes its tensors flat, and returns one result by itself or several as a tuple."""

    def __init__(self, program: _flow.Program) -> None:
        self._program = program
        self._devices = [device for _, _, device in program.inputs()]

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        outputs = self._call(inputs, named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, /, *inputs: Any, **named: Any) -> dict[str, Tensor]:
        """Call the graph, and return its outputs by name."""
        return dict(zip(self.output_names, self._call(inputs, named), strict=True))

    def _call(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Tensor]:
        tensors = [*inputs, *self._in_order(named, len(inputs))] if named else list(inputs)
        for index, each in enumerate(tensors):
            if type(each) is not Tensor:
                tensors[index] = tensor(
                    each, None, self._devices[index] if index < len(self._devices) else None
                )
        return self._program.call(tensors)

    def _in_order(self, named: dict[str, Any], first: int) -> list[Any]:
        names = self.input_names[first:]
        if set(named) != set(names):
            raise TypeError(f"the graph's inputs that remain are {names}, not {list(named)}")
        return [named[name] for name in names]

    @property
    def inputs(self) -> list[Input]:
        return [
            Input(dtype, without_default_names(shape), device)
            for dtype, shape, device in self._program.inputs()
        ]

    @property
    def input_names(self) -> list[str]:
        return self._program.input_names()

    @property
    def output_names(self) -> list[str]:
        return self._program.output_names()

    @property
    def conditions(self) -> list[str]:
        """The conditions on the free axes under which the graph is valid, such as "length <= 512"."""
        return self._program.conditions()

    def with_state(self, /, **initial: Any) -> Graph:
        """Return a graph that carries these tensors from each call to the next.

        Each name must be that of an input and of an output. A call passes the state as the input, and
        replaces it with the output. A nested value names each of its tensors, as in "weights.bias".
        """
        return Graph(self._program.with_state(_by_path(initial, self.input_names)))

    @property
    def state(self) -> dict[str, Tensor]:
        """The current state, by name. Later calls do not change the tensors that this returns."""
        return {name: self._program.get_state(name) for name in self._program.state_names()}

    def set_state(self, /, **values: Any) -> None:
        """Replace some of the state, given as for `with_state`."""
        for name, value in _by_path(values, self._program.state_names()).items():
            self._program.set_state(name, value)

    @property
    def ops(self) -> list[str]:
        return self._program.ops()

    def save(self, uri: str | os.PathLike[str]) -> None:
        """Saves the graph with its weights and its state, for `load_graph` or C's FL_FunctionLoad."""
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
