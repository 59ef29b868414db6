"""Records the outside state that a trace reads, so that a later call can tell whether it has changed.

A profile hook reports each piece of Python code before it runs. The recorder follows the names in that code's
bytecode from the function, its arguments and the code's globals, and makes a guard for every value that it
reaches. Guards hold paths rather than objects, so they keep no argument alive.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import io
import operator
import os
import pickle
import random
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from typing import Any, NamedTuple

from felloe import _flow
from felloe._code_names import Uses, names_in
from felloe._core import Tensor
from felloe._flow import MISSING, Check, Fetch, Guard
from felloe._graph import Graph
from felloe._snapshots import AttributeSnapshot, EntrySnapshot, ItemSnapshot, read_attribute
from felloe.errors import InvalidArgumentError

MAX_GUARDS = 1_000_000

# The code of these packages is not followed. Objects of their classes are.
_LIBRARIES = sys.stdlib_module_names | {"felloe", "numpy"}
_ATOMS = (type(None), bool, int, float, complex, str, bytes, range)
_CODE = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    property,
    staticmethod,
    classmethod,
)
# Classes of the standard library whose attributes are the user's own.
_BAGS_OF_ATTRIBUTES = ("SimpleNamespace", "Namespace", "_local", "function")
_CLOCKS_AND_FILES = (open, time.time, time.time_ns, time.monotonic, time.perf_counter, time.process_time)
# The attributes through which a wrapper reaches what it wraps.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__name__", "__self__"),
    types.MethodWrapperType: ("__name__", "__self__"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    _flow.Dispatcher: ("_python_function",),
}
# These slots are filled before the first guard runs.
_FUNCTION_SLOT, _ARGUMENTS_SLOT, _FIRST_GUARD_SLOT = 0, 1, 2


def _is_library(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] in _LIBRARIES


def _module_of(kind: type) -> str:
    """Return the module of a class. The class of Cython's functions counts as built in."""
    name: object = kind.__module__
    return name if isinstance(name, str) and not name.startswith("_cython") else "builtins"


def _contents(array: Any) -> tuple[object, ...]:
    with memoryview(array) as view:
        return view.format, view.shape, view.tobytes()


def _keys(mapping: Any) -> list[object]:
    return list(mapping)


def _referent(reference: Any) -> object:
    return reference.get(MISSING) if isinstance(reference, contextvars.ContextVar) else reference()


def _cell_contents(cell: types.CellType) -> object:
    return read_attribute(cell, "cell_contents")


def _hidden_state_reader(value: Any) -> Callable[[Any], object] | None:
    """Return a function that reads the state of an object that keeps it outside its attributes."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return random.Random.getstate
    if _module_of(type(value)).startswith("numpy.random"):
        return pickle.dumps
    if isinstance(value, Graph):
        return lambda graph: [tensor._elements() for tensor in graph.state.values()]
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return None
    return _contents


class _Namespace(NamedTuple):
    """Values that code reaches by name, and the slot in which the guards find their holder."""

    slot: int
    fetch: Fetch
    snapshot: EntrySnapshot
    is_instance: bool  # As opposed to a module or a class.
    followed: set[str]


class _ThreadState(threading.local):
    recorder: Recorder | None = None


_this_thread = _ThreadState()


def note_read(tensor: Tensor, is_export: bool) -> None:
    """Guard the elements of a tensor that the trace reads, as they may be in another library's memory."""
    recorder = _this_thread.recorder
    if recorder is not None:
        slot = recorder.add(0, Fetch.CONSTANT, tensor, Check.NOTHING)
        recorder.add(slot, Fetch.CALL, Tensor._elements, Check.EQUAL, tensor._elements())
        if is_export:
            # The export would have been refused under a tape that watches the tensor.
            recorder.add(slot, Fetch.CALL, Tensor._is_watched, Check.SAME, tensor._is_watched())


class Recorder:
    """Makes the guards of one trace."""

    def __init__(self, function: Callable[..., Any], leaves: list[Any], classes: Iterable[type]) -> None:
        """`classes` are those of the containers around the leaves, such as dataclasses."""
        self._function, self._leaves = function, leaves
        self._guards: list[Guard] = []
        self._is_repeatable = True
        # These are keyed by id. The values keep the objects alive, so that no id is reused.
        self._slots: dict[int, tuple[int, object]] = {}
        self._snapshots: dict[tuple[type, int], Any] = {}
        self._globals: dict[int, _Namespace] = {}
        self._seen_code: set[tuple[types.CodeType, int]] = set()

        self._attribute_names: Uses = {}
        self._uses_reflection = False
        self._namespaces: list[_Namespace] = []
        self._holders_of: dict[str, list[_Namespace]] = collections.defaultdict(list)
        self._pending: list[tuple[int, Fetch, object, object]] = []
        self._importing: types.FrameType | None = None

        self._pending.append((_FUNCTION_SLOT, Fetch.CALL, None, function))
        self._pending += [
            (0, Fetch.CONSTANT, each, each) for each in classes if not _is_library(_module_of(each))
        ]
        for number, leaf in enumerate(leaves):
            # The signature covers the others.
            if type(leaf) is not Tensor and type(leaf) not in _ATOMS:
                self._pending.append((_ARGUMENTS_SLOT, Fetch.ITEM, number, leaf))
        self._visit_pending()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Follow the code that runs in the block, and refuse to leave a symbolic tensor in outside state."""
        outer, profiler = _this_thread.recorder, sys.getprofile()
        _this_thread.recorder = self
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            # Before Python 3.12, cProfile installs an object that only it can install again.
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler is not None and not callable(profiler):
                getattr(profiler, "enable", tuple)()
            _this_thread.recorder = outer
            leaks = [leak for snapshot in self._snapshots.values() for leak in snapshot.undo_leaks()]
        if leaks:
            raise TypeError(
                f"a traced function assigned a symbolic tensor to outside state ({', '.join(leaks)}), which "
                "was left as it was; return the new value and assign it outside, or use Graph.with_state"
            )

    def finish(self) -> tuple[Guard, ...] | None:
        """Return the guards, or None if the trace changed what it read and so is good for one call only."""
        read = {name for name, is_read in self._attribute_names.items() if is_read}
        for namespace in self._namespaces:
            if namespace.fetch != Fetch.ITEM:
                continue
            entries = namespace.snapshot.entries
            if self._uses_reflection and namespace.is_instance:
                self.add(namespace.slot, Fetch.CALL, _keys, Check.EQUAL, list(entries))
            else:
                self.add(namespace.slot, Fetch.CALL, None, Check.LACKS, frozenset(read - entries.keys()))
        guards = tuple(self._guards)
        if self._is_repeatable and _flow.first_failure(guards, self._function, self._leaves) < 0:
            return guards
        return None

    def add(self, source: int, fetch: Fetch, key: object, check: Check, expected: object = None) -> int:
        """Add a guard, and return the slot of the value that it fetches."""
        if len(self._guards) >= MAX_GUARDS:
            raise InvalidArgumentError(
                f"the traced function can reach more than {MAX_GUARDS:,} Python values, which every call "
                "would have to check; keep large data in tensors, or pass only the part that it needs"
            )
        self._guards.append(Guard(source, fetch, key, check, expected))
        return _FIRST_GUARD_SLOT + len(self._guards) - 1

    # ---- Following code

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self._importing is not None:
            if event == "return" and frame is self._importing:
                self._importing = None
            return
        if event != "call" and event != "c_call":
            return
        module = frame.f_globals.get("__name__")
        if event == "c_call":
            reads_the_world = not _is_library(module) and argument in _CLOCKS_AND_FILES
            self._is_repeatable &= not reads_the_world and argument is not os.urandom
        elif (
            frame.f_code.co_name == "<module>"
            and frame.f_back
            and "importlib" in frame.f_back.f_code.co_filename
        ):
            # The state of a new module was not there to be copied. The next trace will find it.
            self._importing = frame
            self._is_repeatable &= _is_library(module) and module not in ("random", "numpy.random")
        elif not _is_library(module) and (frame.f_code, id(frame.f_globals)) not in self._seen_code:
            self._seen_code.add((frame.f_code, id(frame.f_globals)))
            self._follow_code(frame.f_code, frame.f_globals)
            self._visit_pending()

    def _follow_code(self, code: types.CodeType, its_globals: dict[str, Any]) -> None:
        names = names_in(code)
        if id(its_globals) not in self._globals:
            slot = self.add(0, Fetch.CONSTANT, its_globals, Check.NOTHING)
            snapshot = self._snapshot(EntrySnapshot, its_globals)
            self._globals[id(its_globals)] = _Namespace(slot, Fetch.ITEM, snapshot, False, set())
        namespace = self._globals[id(its_globals)]
        for name, is_read in names.globals.items():
            self._follow(namespace, name, is_read)
        if "globals" in names.globals:
            self._follow_all(namespace)

        for name in names.imports:
            package = str(its_globals.get("__package__"))
            for candidate in (name, name.partition(".")[0], package, f"{package}.{name}"):
                if candidate in sys.modules:
                    self._pending.append((0, Fetch.CONSTANT, sys.modules[candidate], sys.modules[candidate]))
        for name, is_read in names.attributes.items():
            if not self._attribute_names.get(name):
                self._attribute_names[name] = is_read
                for holder in self._holders_of.get(name, ()):
                    self._follow(holder, name, is_read)
        if names.uses_reflection:
            self._note_reflection()

    def _note_reflection(self) -> None:
        if not self._uses_reflection:
            self._uses_reflection = True
            for holder in self._namespaces:
                self._follow_all(holder)

    def _follow(self, namespace: _Namespace, name: str, is_read: bool) -> None:
        if name in namespace.followed:
            return
        value = namespace.snapshot.entries.get(name, MISSING)
        if is_read:
            namespace.followed.add(name)
            self._pending.append((namespace.slot, namespace.fetch, name, value))
        elif isinstance(value, (list, collections.deque)):
            self._snapshot(ItemSnapshot, value)

    def _follow_all(self, namespace: _Namespace) -> None:
        """Follow all the data in a namespace. Its code is followed if it runs."""
        for name, value in namespace.snapshot.entries.items():
            is_code = issubclass(type(value), _CODE) and not namespace.is_instance
            if isinstance(name, str) and not name.startswith(("__", "_abc_")) and not is_code:
                # A name that the code is known only to update stays unread.
                self._follow(namespace, name, self._attribute_names.get(name, True))

    # ---- Following values

    def _snapshot(self, kind: type, holder: object, *arguments: object) -> Any:
        """Return what the holder held when the recorder first saw it."""
        if (kind, id(holder)) not in self._snapshots:
            self._snapshots[kind, id(holder)] = kind(holder, *arguments)
        return self._snapshots[kind, id(holder)]

    def _add_namespace(self, namespace: _Namespace, is_library: bool = False) -> None:
        """Follow the attributes that the code names, now and as more code runs."""
        for name in namespace.snapshot.entries:
            self._holders_of[name].append(namespace)
            if name in self._attribute_names:
                self._follow(namespace, name, self._attribute_names[name])
        # A library's objects gain attributes as they are first used, which changes no result.
        if not is_library:
            self._namespaces.append(namespace)
            if self._uses_reflection:
                self._follow_all(namespace)

    def _visit_pending(self) -> None:
        while self._pending:
            self._visit(*self._pending.pop())

    def _visit(self, source: int, fetch: Fetch, key: object, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS:
            self.add(source, fetch, key, Check.EQUAL, value)
        elif kind is Tensor or kind is object or kind is types.CodeType:
            self.add(source, fetch, key, Check.SAME, value)
        elif id(value) in self._slots:
            self.add(source, fetch, key, Check.SAME_AS_SLOT, self._slots[id(value)][0])
        else:
            slot = self.add(source, fetch, key, *self._identity_check(source, value))
            self._slots[id(value)] = slot, value
            self._look_inside(slot, value)

    @staticmethod
    def _identity_check(source: int, value: Any) -> tuple[Check, object]:
        kind = type(value)
        # The signature has the arguments' identities. Containers and bound methods count by what they hold.
        if source == _ARGUMENTS_SLOT or issubclass(kind, (list, tuple, dict, set, *_WRAPPERS)):
            return Check.TYPE, kind
        if issubclass(kind, (type, types.ModuleType)):
            return Check.SAME, value
        if kind.__weakrefoffset__:
            return Check.WEAKLY_SAME, weakref.ref(value)
        if _is_library(_module_of(kind)) and kind not in (types.CellType, types.SimpleNamespace):
            return Check.SAME, value
        return Check.TYPE, kind

    def _look_inside(self, slot: int, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, type):
            self._look_inside_class(slot, value)
            return
        if kind is types.BuiltinFunctionType and isinstance(value.__self__, (types.ModuleType, type(None))):
            self.add(slot, Fetch.CALL, None, Check.SAME, value)
            return
        if kind is types.FunctionType:
            self._look_inside_function(slot, value)
            return
        for wrapper, names in _WRAPPERS.items():
            if issubclass(kind, wrapper):
                self._pending += [(slot, Fetch.ATTRIBUTE, name, getattr(value, name)) for name in names]
                return
        if issubclass(kind, (list, tuple, collections.deque)):
            items = self._snapshot(ItemSnapshot, value).items
            self.add(slot, Fetch.CALL, None, Check.SIZE, len(items))
            self._pending += [(slot, Fetch.ITEM, index, item) for index, item in enumerate(items)]
        elif issubclass(kind, (set, frozenset)):
            self.add(
                slot, Fetch.CALL, frozenset, Check.EQUAL, frozenset(self._snapshot(ItemSnapshot, value).items)
            )
        elif issubclass(kind, (dict, types.MappingProxyType)):
            entries = self._snapshot(EntrySnapshot, value).entries
            self.add(slot, Fetch.CALL, _keys, Check.EQUAL, list(entries))
            self._pending += [(slot, Fetch.ITEM, key, item) for key, item in entries.items()]
        elif issubclass(kind, MappingView):
            self._pending.append((slot, Fetch.CALL, list, list(value)))
        elif kind.__name__ == "ndarray" and value.dtype.hasobject:
            self._pending.append((slot, Fetch.CALL, kind.tolist, value.tolist()))
        elif kind in (operator.attrgetter, operator.methodcaller):
            self.add(slot, Fetch.CALL, None, Check.SAME, value)
            self._note_reflection()
        elif issubclass(kind, (contextvars.ContextVar, weakref.ref)):
            self._pending.append((slot, Fetch.CALL, _referent, _referent(value)))
        elif reader := _hidden_state_reader(value):
            self.add(slot, Fetch.CALL, reader, Check.EQUAL, reader(value))
        elif hasattr(kind, "__next__") and _is_library(_module_of(kind)) and not issubclass(kind, io.IOBase):
            self._is_repeatable = False  # An iterator's position cannot be read.
        if issubclass(kind, (set, frozenset, dict)) and any(type(key) not in _ATOMS for key in value):
            self._pending.append((slot, Fetch.CALL, _keys, list(value)))  # The keys have state of their own.
        self._look_at_attributes(slot, value)

    def _look_inside_class(self, slot: int, value: type) -> None:
        if _is_library(_module_of(value)):
            return
        self._pending += [(0, Fetch.CONSTANT, base, base) for base in value.__bases__ if base is not object]
        attributes = self.add(slot, Fetch.CONSTANT, vars(value), Check.NOTHING)
        snapshot = self._snapshot(AttributeSnapshot, value)
        self._add_namespace(_Namespace(attributes, Fetch.ITEM, snapshot, False, set()))

    def _look_inside_function(self, slot: int, value: types.FunctionType) -> None:
        if _is_library(value.__globals__.get("__name__")):
            if "__wrapped__" in vars(value):
                self._pending.append((slot, Fetch.ATTRIBUTE, "__wrapped__", vars(value)["__wrapped__"]))
            return
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            if getattr(value, name) is not None:
                self._pending.append((slot, Fetch.ATTRIBUTE, name, getattr(value, name)))
        uses = names_in(value.__code__).cells
        for index, cell in enumerate(value.__closure__ or ()):
            snapshot = self._snapshot(AttributeSnapshot, cell, ["cell_contents"])
            if uses.get(value.__code__.co_freevars[index]):
                closure = self.add(slot, Fetch.ATTRIBUTE, "__closure__", Check.NOTHING)
                holder = self.add(closure, Fetch.ITEM, index, Check.NOTHING)
                contents = snapshot.entries["cell_contents"]
                if contents is MISSING:
                    self._pending.append((holder, Fetch.CALL, _cell_contents, contents))
                else:
                    self._pending.append((holder, Fetch.ATTRIBUTE, "cell_contents", contents))
            elif isinstance(snapshot.entries["cell_contents"], (list, collections.deque)):
                self._snapshot(ItemSnapshot, snapshot.entries["cell_contents"])
        self._look_at_attributes(slot, value)

    def _look_at_slots(self, slot: int, value: Any) -> None:
        names = [
            name
            for base in type(value).__mro__[:-1]
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
        ]
        if names:
            snapshot = self._snapshot(AttributeSnapshot, value, names)
            self._add_namespace(_Namespace(slot, Fetch.ATTRIBUTE, snapshot, True, set()))

    def _look_at_attributes(self, slot: int, value: Any) -> None:
        kind = type(value)
        if not _is_library(_module_of(kind)):
            self._pending.append((slot, Fetch.CALL, type, kind))
            self._look_at_slots(slot, value)
        attributes = vars(value) if issubclass(kind, threading.local) else read_attribute(value, "__dict__")
        if type(attributes) is not dict or _module_of(kind).startswith("felloe"):
            return
        is_module = issubclass(kind, types.ModuleType)
        is_library = _is_library(value.__name__ if is_module else _module_of(kind))
        holder = self.add(slot, Fetch.ATTRIBUTE, "__dict__", Check.NOTHING)
        snapshot = self._snapshot(EntrySnapshot, attributes)
        namespace = _Namespace(holder, Fetch.ITEM, snapshot, not is_module, set())
        self._add_namespace(namespace, is_library and kind.__name__ not in _BAGS_OF_ATTRIBUTES)
        if any(
            _is_library(_module_of(base)) and issubclass(base, (Mapping, Sequence)) for base in kind.__mro__
        ):
            self._follow_all(namespace)  # The library's own code reads these.
        if "__wrapped__" in attributes:
            self._follow(namespace, "__wrapped__", True)
