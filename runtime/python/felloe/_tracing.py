"""Makes the traces of `felloe.function`. Finding and running one is in _calls.pxi."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import types
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, overload

from felloe import _flow
from felloe._autodiff import noting_watches
from felloe._core import Tensor, tensor
from felloe._free_axes import has_free_axes, trace_at_some_sizes
from felloe._functions import broadcast_to
from felloe._graph import Graph, engines, leaf_paths
from felloe._guards import Recorder
from felloe._inputs import Input, with_names
from felloe._snapshots import holds_a_symbol

# A function keeps this many traces, and drops the oldest to make room.
MAX_TRACES = 128
# A function warns when it has had to replace this many traces.
_WASTED_TRACES_BEFORE_WARNING = 32


def _sources_of(results: list[Any], arguments: list[Any]) -> list[tuple[str, Any]]:
    """Says where each call is to take each leaf of its result from."""
    numbers = {id(argument): number for number, argument in enumerate(arguments)}
    sources: list[tuple[str, Any]] = []
    outputs = 0
    for result in results:
        if isinstance(result, Tensor):
            sources.append(("output", outputs))
            outputs += 1
        elif id(result) in numbers:
            sources.append(("argument", numbers[id(result)]))
        elif not _flow.is_symbolic(result) and holds_a_symbol(result):
            raise TypeError(
                f"a traced function cannot return tensors inside a {type(result).__name__}; "
                "return them in lists, tuples, dictionaries or dataclasses"
            )
        else:
            sources.append(("constant", result))
    return sources


def _check_arguments_unchanged(arguments: object, before: list[Any], results: list[Any]) -> None:
    """Refuse a tensor that was only stored in an argument, as the function got a copy of the container."""
    known = set(map(id, [*before, *results]))
    if any(_flow.is_symbolic(leaf) and id(leaf) not in known for leaf in _flow.flatten(arguments)[0]):
        raise TypeError(
            "a traced function assigned a symbolic tensor inside one of its arguments, which the caller "
            "would not see; return the new value instead"
        )


def _container_classes(structures: Iterable[Any]) -> set[type]:
    classes = set()
    for structure in structures:
        if structure is not None:
            classes |= {structure[0], *_container_classes(structure[2])}
    return classes


def _check_no_hidden_input(leaf: object) -> None:
    if any(isinstance(value, Input) for value in getattr(leaf, "__dict__", {}).values()):
        raise TypeError(
            f"an Input cannot be inside a {type(leaf).__name__}, which compares by identity; "
            "put it in a list, a tuple, a dictionary or an ordinary dataclass"
        )


def _placeholder(described: Input) -> Tensor:
    """Return a tensor of a fixed shape that takes no memory."""
    shape: Any = described.shape
    return broadcast_to(tensor(0, described.dtype, described.device), shape)


def _spec_of(leaf: Tensor | Input) -> Any:
    return leaf.dtype, with_names(leaf.shape), leaf.device


def _distinct(paths: list[str]) -> list[str]:
    """Make names differ, as the keys 1 and "1" give one path."""
    names: dict[str, None] = {}
    for path in paths:
        while path in names:
            path += "_"
        names[path] = None
    return list(names)


def _output_names(trace: _flow.Trace) -> list[str]:
    """Name the outputs after their keys or fields, or else after their positions."""
    structure: Any = trace.structure
    if structure is None:
        paths = ["output_0"]
    else:
        kind, keys, children = structure
        names = keys or getattr(kind, "_fields", [f"output_{place}" for place in range(len(children))])
        paths = [
            path for name, child in zip(names, children, strict=True) for path in leaf_paths(name, child)
        ]
    sources = [source for source, _ in trace.results]
    return _distinct([path or "_" for path, source in zip(paths, sources, strict=True) if source == "output"])


def _input_names(function: Callable[..., Any], leaves: list[Any], structure: Any) -> list[str]:
    positional, named = structure
    try:
        parameters = inspect.signature(function).parameters.values()
        known = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    except ValueError:  # Many built-in functions have no signature.
        known = []
    arguments = [
        (known[place] if place < len(known) else f"input_{place}", child)
        for place, child in enumerate(positional)
    ]
    arguments += zip(named[1], named[2], strict=True) if named else []
    paths = [path for name, child in arguments for path in leaf_paths(name, child)]
    is_input = [isinstance(leaf, (Tensor, Input)) for leaf in leaves]
    return _distinct([path for path, keep in zip(paths, is_input, strict=True) if keep])


class Function(_flow.Dispatcher):
    """A Python function that is traced once for each signature, and from then on runs as a graph.

    The signature is the dtype, shape and device of each tensor or array, and the value of other arguments.
    The function is traced again if a global, a closure variable or an attribute that it read has changed.
    """

    def __init__(self, python_function: Callable[..., Any], engine: str = "graph") -> None:
        if engine not in engines():
            # The runtime refuses it, and lists the known ones, now rather than at the first call.
            _flow.trace(list, [], {}, engine)
        functools.update_wrapper(self, python_function, updated=())
        self._python_function = python_function
        self._engine = engine
        self._tracing = threading.RLock()
        self._wasted_traces = 0

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken the function's place, where pickle would look for the function.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return Function, (self._python_function, self._engine)

    @property
    def trace_count(self) -> int:
        """The signatures for which there is a trace."""
        return len(self._traces)

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph for these arguments, whose inputs are the tensors among them, named after the parameters.

        An `Input` may stand for a tensor, and may have free axes.
        """
        leaves: list[Any] = []
        structure = _flow.flatten_arguments(args, kwargs, leaves)
        inputs = [leaf for leaf in leaves if isinstance(leaf, Input)]
        for leaf in leaves:
            _check_no_hidden_input(leaf)
        if any(map(has_free_axes, inputs)):
            trace = trace_at_some_sizes(inputs, lambda examples: self._trace(leaves, structure, {}, examples))
        else:
            tensors = [_placeholder(leaf) if isinstance(leaf, Input) else leaf for leaf in leaves]
            trace = self._trace_for(tensors, structure)
        program = trace.program.with_input_names(_input_names(self._python_function, leaves, structure))
        return Graph(program.with_output_names(_output_names(trace)))

    def _inline(self, leaves: list[Any], structure: Hashable) -> Any:
        args, kwargs = _flow.unflatten_arguments(structure, leaves)
        return self._python_function(*args, **kwargs)

    def _add_trace(
        self, key: Hashable, stale: _flow.Trace | None, leaves: list[Any], structure: Hashable
    ) -> _flow.Trace:
        traces = self._traces
        with self._tracing:
            trace = traces.get(key)
            if trace is None or trace is stale:
                trace = self._trace(leaves, structure, {})
                # A stale trace's key goes with it, so that the lifelines name the key that is stored.
                is_wasteful = traces.pop(key, None) is not None or len(traces) >= MAX_TRACES
                if len(traces) >= MAX_TRACES:
                    traces.pop(next(iter(traces.copy())), None)
                traces[key] = trace
                trace.lifelines = [
                    _flow.weak_reference(leaf, lambda _: traces.pop(key, None)) for leaf in leaves
                ]
                if is_wasteful:
                    self._note_wasted_trace()
            return trace

    def _note_wasted_trace(self) -> None:
        self._wasted_traces += 1
        if self._wasted_traces == _WASTED_TRACES_BEFORE_WARNING:
            name = getattr(self, "__qualname__", "a traced function")
            warnings.warn(
                f"{name} keeps being traced again, which is slow. A Python number among its arguments, their "
                "shapes or the outside state that it reads keeps changing; pass what changes as a tensor",
                RuntimeWarning,
                stacklevel=3,
            )

    def _trace(
        self,
        leaves: list[Any],
        structure: Any,
        identities: dict[int, int],
        examples: dict[str, int] | None = None,
    ) -> _flow.Trace:
        """Trace the function. With `examples`, the example sizes of the free axes, a leaf may be an `Input`.

        `identities` maps an input to the earlier one that it is, or to a negative number if it is captured.
        """
        input_types = (Tensor, Input) if examples else (Tensor,)
        tensors: list[Any] = [leaf for leaf in leaves if isinstance(leaf, input_types)]
        positional, named = structure
        recorder = Recorder(self._python_function, leaves, _container_classes([*positional, named]))
        result_structure: Hashable = None
        sources: list[tuple[str, Any]] = []

        def body(symbols: list[Tensor]) -> list[Tensor]:
            nonlocal result_structure, sources
            for index, same in identities.items():
                symbols[index] = symbols[same] if same >= 0 else tensors[index]
            inputs = iter(symbols)
            arguments = [next(inputs) if isinstance(leaf, input_types) else leaf for leaf in leaves]
            args, kwargs = _flow.unflatten_arguments(structure, arguments)
            with recorder.recording():
                result = self._python_function(*args, **kwargs)
            results, result_structure = _flow.flatten(result)
            _check_arguments_unchanged((args, kwargs), arguments, results)
            sources = _sources_of(results, leaves)
            return [result for result in results if isinstance(result, Tensor)]

        with noting_watches() as watched:
            program = _flow.trace(body, list(map(_spec_of, tensors)), examples or {}, self._engine)
        outside = [x for x in watched if not _flow.is_symbolic(x)] if watched else None
        return _flow.Trace(program, result_structure, sources, recorder.finish(), outside)


@overload
def function(f: Callable[..., Any], /, *, engine: str = "graph") -> Function: ...
@overload
def function(*, engine: str = "graph") -> Callable[[Callable[..., Any]], Function]: ...
def function(f: Callable[..., Any] | None = None, /, *, engine: str = "graph") -> Any:
    """Makes a traced `Function` of `f`. It is also a decorator, with or without arguments."""
    return functools.partial(Function, engine=engine) if f is None else Function(f, engine)
