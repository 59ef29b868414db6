"""Copies of outside state from before a trace, which undo assignments of symbolic tensors to it."""

from __future__ import annotations

import collections
import gc
import types
from typing import Any

from felloe import _flow
from felloe._flow import MISSING

# What these lead to belongs to the program, not to a value.
_CODE = (type, types.ModuleType, types.BuiltinFunctionType, types.FrameType)


def holds_a_symbol(value: object) -> bool:
    """Return whether the value is a symbolic tensor or length, or leads to one."""
    pending, seen = [value], set()
    while pending:
        holder = pending.pop()
        if _flow.is_symbolic(holder):
            return True
        if id(holder) in seen or issubclass(type(holder), _CODE):
            continue
        seen.add(id(holder))
        if isinstance(holder, types.FunctionType):
            pending += [holder.__closure__, holder.__defaults__]
        else:
            pending += gc.get_referents(holder)
    return False


class ItemSnapshot:
    """The items of a list, a tuple, a deque or a set."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.items = list(holder)

    def undo_leaks(self) -> list[str]:
        old = set(map(id, self.items))
        if not any(holds_a_symbol(item) for item in self.holder if id(item) not in old):
            return []
        self.holder.clear()
        if isinstance(self.holder, (list, collections.deque)):
            self.holder.extend(self.items)
        else:
            self.holder.update(self.items)
        return [f"an item of a {type(self.holder).__name__}"]


class EntrySnapshot:
    """The entries of a dictionary, which may be the attributes of an object or the globals of a module."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        self.entries = self.read()

    def read(self) -> dict[Any, Any]:
        return dict(self.holder)

    def restore(self, key: Any, value: object) -> None:
        if value is MISSING:
            del self.holder[key]
        else:
            self.holder[key] = value

    def undo_leaks(self) -> list[str]:
        leaks = []
        for key, value in self.read().items():
            old = self.entries.get(key, MISSING)
            if value is not old and holds_a_symbol(value):
                self.restore(key, old)
                leaks.append(repr(key))
        return leaks


class AttributeSnapshot(EntrySnapshot):
    """Attributes that only `setattr` can change: those of a class, those in slots, or a cell's contents."""

    def __init__(self, holder: Any, names: list[str] | None = None) -> None:
        self.names = names
        super().__init__(holder)

    def read(self) -> dict[Any, Any]:
        if self.names is None:
            return dict(vars(self.holder))
        return {name: read_attribute(self.holder, name) for name in self.names}

    def restore(self, key: Any, value: object) -> None:
        if value is MISSING:
            delattr(self.holder, key)
        else:
            setattr(self.holder, key, value)


def read_attribute(holder: object, name: str) -> object:
    """Return an attribute without running `__getattr__`, or MISSING."""
    try:
        return object.__getattribute__(holder, name)
    except (AttributeError, ValueError):  # An empty cell raises ValueError.
        return MISSING
