"""Traced functions, their graphs, and loops."""

from __future__ import annotations

import functools
import os
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, overload

from felloe import _flow
from felloe._core import Tensor, tensor
from felloe._dtypes import DType
from felloe._tree import Structure, flatten, leaves_like, unflatten
from felloe.errors import InvalidArgumentError


class Input(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    device: str


class Graph:
    """A finished trace. It takes its tensors flat, and returns one result by itself or several as a tuple."""

    def __init__(self, program: _flow.Program) -> None:
        self._program = program

    def __call__(self, *inputs: Any) -> Any:
        tensors = list(inputs)
        for index, each in enumerate(inputs):
            if not isinstance(each, Tensor):
                wanted = self.inputs[index : index + 1]
                tensors[index] = tensor(each, device=wanted[0].device if wanted else None)
        outputs = self._program.call(tensors)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @property
    def inputs(self) -> list[Input]:
        return [Input(*each) for each in self._program.inputs()]

    @property
    def ops(self) -> list[str]:
        return self._program.ops()

    def save(self, uri: str | os.PathLike[str]) -> None:
        """Saves the graph with the tensors that it captured, for `load_graph` or C's FL_FunctionLoad."""
        self._program.save(os.fsdecode(uri))

    def to_bytes(self) -> bytes:
        return self._program.to_bytes()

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


class _Trace(NamedTuple):
    program: _flow.Program
    structure: Structure
    # The result's leaves, with _TENSOR in place of each output of the program.
    leaves: list[Any]


_TENSOR = object()


def _as_argument(leaf: Any) -> Any:
    return tensor(leaf) if not isinstance(leaf, (Tensor, type)) and hasattr(leaf, "__array__") else leaf


def _key_of(leaf: Any) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf._signature()
    if not isinstance(leaf, Hashable):
        raise TypeError(
            f"an argument of a traced function must be a tensor or hashable, not {type(leaf).__name__}"
        )
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but each traces differently.
    return type(leaf), leaf.hex() if isinstance(leaf, float) else leaf


class Function:
    """A Python function that is traced once for each signature, and from then on runs as a graph.

    The signature is the dtype, shape and device of each tensor or array, and the value of other arguments.
    """

    def __init__(self, python_function: Callable[..., Any], engine: str = "graph") -> None:
        if engine not in engines():
            # The runtime refuses it, and lists the known ones, now rather than at the first call.
            _flow.trace(list, [], engine)
        functools.update_wrapper(self, python_function, updated=())
        self._python_function = python_function
        self._engine = engine
        self._traces: dict[Hashable, _Trace] = {}
        self._tracing = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _flow.is_tracing():
            leaves, structure = flatten((args, kwargs))
            args, kwargs = unflatten(structure, map(_as_argument, leaves))
            return self._python_function(*args, **kwargs)
        trace, inputs = self._find(args, kwargs)
        outputs = iter(trace.program.call(inputs))
        return unflatten(
            trace.structure, [next(outputs) if leaf is _TENSOR else leaf for leaf in trace.leaves]
        )

    @property
    def trace_count(self) -> int:
        return len(self._traces)

    def graph(self, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, whose inputs are the tensors among them."""
        return Graph(self._find(args, kwargs)[0].program)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Trace, list[Tensor]]:
        leaves, structure = flatten((args, dict(sorted(kwargs.items())) if kwargs else kwargs))
        leaves = list(map(_as_argument, leaves))
        key = (structure, *map(_key_of, leaves))
        if key not in self._traces:
            with self._tracing:
                if key not in self._traces:
                    self._traces[key] = self._trace(leaves, structure)
        return self._traces[key], [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def _trace(self, leaves: list[Any], structure: Structure) -> _Trace:
        result_structure: Structure = None
        result_leaves: list[Any] = []

        def body(symbols: list[Tensor]) -> list[Tensor]:
            nonlocal result_structure
            args, kwargs = unflatten(
                structure, [symbols.pop(0) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            )
            results, result_structure = flatten(self._python_function(*args, **kwargs))
            result_leaves.extend(_TENSOR if isinstance(leaf, Tensor) else leaf for leaf in results)
            return [leaf for leaf in results if isinstance(leaf, Tensor)]

        specs = [(leaf.dtype, leaf.shape, leaf.device) for leaf in leaves if isinstance(leaf, Tensor)]
        program = _flow.trace(body, specs, self._engine)
        return _Trace(program, result_structure, result_leaves)


@overload
def function(f: Callable[..., Any], /, *, engine: str = "graph") -> Function: ...
@overload
def function(*, engine: str = "graph") -> Callable[[Callable[..., Any]], Function]: ...
def function(f: Callable[..., Any] | None = None, /, *, engine: str = "graph") -> Any:
    """Makes a traced `Function` of `f`. It is also a decorator, with or without arguments."""
    return functools.partial(Function, engine=engine) if f is None else Function(f, engine)


def _run_while(
    cond: Callable[[list[Tensor]], Tensor],
    body: Callable[[list[Tensor]], list[Tensor]],
    variables: list[Tensor],
) -> list[Tensor]:
    """Outside a trace a loop is Python's own, held to the same rules."""
    while True:
        condition = cond(variables)
        if condition.dtype != "bool" or condition.ndim != 0:
            raise InvalidArgumentError(
                f"while: the condition must be a scalar bool, not {condition.dtype} {condition.shape}"
            )
        if not condition:
            return variables
        previous, variables = variables, body(variables)
        for index, (old, new) in enumerate(zip(previous, variables, strict=True)):
            if new._signature() != old._signature():
                raise InvalidArgumentError(
                    f"while: body output {index} is {new.dtype} {new.shape} on {new.device}, "
                    f"but its loop variable is {old.dtype} {old.shape} on {old.device}"
                )


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, name: str | None = None
) -> Any:
    """Sets `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds. In a trace, it becomes one op."""
    leaves, structure = flatten(loop_vars)
    if not leaves:
        raise InvalidArgumentError("while: a loop needs at least one input")
    device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None)
    is_spread = isinstance(loop_vars, (list, tuple))

    def as_tensor(leaf: Any) -> Tensor:
        return leaf if isinstance(leaf, Tensor) else tensor(leaf, device=device)

    def call(f: Callable[..., Any], variables: list[Tensor]) -> Any:
        tree = unflatten(structure, variables)
        return f(*tree) if is_spread else f(tree)

    def flat_cond(variables: list[Tensor]) -> Tensor:
        return as_tensor(call(cond, variables))

    def flat_body(variables: list[Tensor]) -> list[Tensor]:
        result = call(body, variables)
        if is_spread and len(loop_vars) == 1 and not isinstance(result, (list, tuple)):
            result = [result]
        outputs = leaves_like(structure, result)
        if len(outputs) != len(variables):
            raise InvalidArgumentError(
                f"while: the body returned {len(outputs)} values for {len(variables)} loop variables"
            )
        for index, output in enumerate(outputs):
            if output is None:
                raise InvalidArgumentError(f"while: body output {index} is not set")
        return list(map(as_tensor, outputs))

    initial = list(map(as_tensor, leaves))
    if _flow.is_tracing():
        return unflatten(structure, _flow.trace_while(flat_cond, flat_body, initial, name))
    return unflatten(structure, _run_while(flat_cond, flat_body, initial))
