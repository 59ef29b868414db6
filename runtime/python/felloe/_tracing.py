"""Makes the traces of `felloe.function`. Finding and running one is in _calls.pxi."""

from __future__ import annotations

import functools
import gc
import inspect
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, overload

from felloe import _flow
from felloe._autodiff import noting_watches
from felloe._core import Tensor, tensor
from felloe._functions import broadcast_to
from felloe._graph import Graph, Input, engines

# Primes, which no other length is likely to equal. At size 1, broadcasting would change the trace.
_PROBED_BATCH_SIZES = (2, 131, 1031)
# The steps from an object to something inside it: whether each is an attribute, and its name or key.
Path = tuple[tuple[bool, Any], ...]
# What these lead to belongs to the program, not to an argument or a result.
_CODE = (type, types.ModuleType, types.BuiltinFunctionType, types.FrameType)


def _members(holder: Any) -> Iterator[tuple[bool, Any, Any]]:
    """Whether it is an attribute, its name or key, and its value, for everything that `holder` holds."""
    if isinstance(holder, (list, tuple, dict)):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield False, key, value
    names = ["__self__"] if isinstance(holder, types.MethodType) else list(getattr(holder, "__dict__", ()))
    for kind in type(holder).__mro__:
        if "__slots__" in vars(kind):
            names += [
                name for name, slot in vars(kind).items() if isinstance(slot, types.MemberDescriptorType)
            ]
    for name in names:
        yield True, name, getattr(holder, name, None)


def _tensors_inside(argument: object) -> Iterator[tuple[Path, Tensor]]:
    pending: list[tuple[Path, Any]] = [((), argument)]
    seen = set()
    while pending:
        path, holder = pending.pop()
        if isinstance(holder, Tensor):
            yield path, holder
        elif gc.is_tracked(holder) or isinstance(holder, (tuple, dict)):
            if id(holder) in seen or isinstance(holder, _CODE):
                continue
            seen.add(id(holder))
            pending += [
                ((*path, (is_attribute, key)), value) for is_attribute, key, value in _members(holder)
            ]


def _hides_a_symbol(result: object) -> bool:
    pending, seen = [result], set()
    while pending:
        holder = pending.pop()
        if _flow.is_symbolic(holder):
            return True
        if id(holder) in seen or isinstance(holder, _CODE):
            continue
        seen.add(id(holder))
        if isinstance(holder, types.FunctionType):
            pending += [holder.__closure__, holder.__defaults__]
        else:
            pending += gc.get_referents(holder)
    return False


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
        elif _hides_a_symbol(result):
            raise TypeError(
                f"a traced function cannot return tensors inside a {type(result).__name__}; "
                "return them in lists, tuples, dictionaries or dataclasses"
            )
        else:
            sources.append(("constant", result))
    return sources


class _Examples:
    """Puts a tensor that takes no memory in the place of each `Input` among arguments."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.has_batch_axis = False

    def replace(self, tree: Any) -> Any:
        if isinstance(tree, Input):
            self.has_batch_axis |= None in tree.shape
            shape = [self.batch_size if length is None else length for length in tree.shape]
            return broadcast_to(tensor(0, tree.dtype, tree.device), shape)
        if isinstance(tree, dict):
            return {key: self.replace(item) for key, item in tree.items()}
        if isinstance(tree, (list, tuple)):
            items = map(self.replace, tree)
            return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
        return tree


def _paths(name: str, structure: Any) -> Iterator[str]:
    """A name for each leaf, such as "layers.0.bias"."""
    if structure is None:
        yield name
        return
    kind, keys, children = structure
    for key, child in zip(keys or getattr(kind, "_fields", range(len(children))), children, strict=True):
        yield from _paths(f"{name}.{key}", child)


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
    paths = [path for name, child in arguments for path in _paths(name, child)]
    names: dict[str, None] = {}
    for path, leaf in zip(paths, leaves, strict=True):
        if isinstance(leaf, Tensor):
            # The keys 1 and "1" give one path.
            while path in names:
                path += "_"
            names[path] = None
    return list(names)


class Function(_flow.Dispatcher):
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
        self._tracing = threading.RLock()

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

        An `Input` may stand for a tensor. If one has None for a length, the graph takes any batch size there.
        """
        programs: dict[int, _flow.Program] = {}
        for size in _PROBED_BATCH_SIZES:
            examples = _Examples(size)
            leaves: list[Any] = []
            structure = _flow.flatten_arguments(examples.replace(args), examples.replace(kwargs), leaves)
            if not examples.has_batch_axis:
                program = self._trace_for(leaves, structure).program
                break
            programs[size] = self._trace(leaves, structure, {}).program
        else:
            program = _flow.for_any_batch(programs)
        return Graph(program.with_input_names(_input_names(self._python_function, leaves, structure)))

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
                traces.pop(key, None)
                traces[key] = trace
                trace.lifelines = [
                    _flow.weak_reference(leaf, lambda _: traces.pop(key, None)) for leaf in leaves
                ]
            return trace

    def _trace(self, leaves: list[Any], structure: Hashable, identities: dict[int, int]) -> _flow.Trace:
        """`identities` maps an input to the earlier one that it is, or to below 0 if it is captured."""
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        inside = [
            (number, path, found)
            for number, leaf in enumerate(leaves)
            if not isinstance(leaf, Tensor)
            for path, found in _tensors_inside(leaf)
        ]
        result_structure: Hashable = None
        sources: list[tuple[str, Any]] = []

        def body(symbols: list[Tensor]) -> list[Tensor]:
            nonlocal result_structure, sources
            for index, same in identities.items():
                symbols[index] = symbols[same] if same >= 0 else tensors[index]
            inputs = iter(symbols)
            arguments = [next(inputs) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            results, result_structure = _flow.flatten(self._inline(arguments, structure))
            sources = _sources_of(results, leaves)
            return [result for result in results if isinstance(result, Tensor)]

        with noting_watches() as watched:
            program = _flow.trace(body, [(x.dtype, x.shape, x.device) for x in tensors], self._engine)
        attributes = [entry for entry in inside if program.captures(entry[2])]
        outside = [x for x in watched if not _flow.is_symbolic(x)] if watched else None
        return _flow.Trace(program, result_structure, sources, attributes, outside)


@overload
def function(f: Callable[..., Any], /, *, engine: str = "graph") -> Function: ...
@overload
def function(*, engine: str = "graph") -> Callable[[Callable[..., Any]], Function]: ...
def function(f: Callable[..., Any] | None = None, /, *, engine: str = "graph") -> Any:
    """Makes a traced `Function` of `f`. It is also a decorator, with or without arguments."""
    return functools.partial(Function, engine=engine) if f is None else Function(f, engine)
