"""Finds out from bytecode which names a piece of Python code reads."""

from __future__ import annotations

import dis
import functools
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
# Code that uses one of these can read attributes whose names are not in its bytecode.
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "attrgetter"}
_REFLECTION |= {"methodcaller", "asdict", "astuple", "getmembers", "format", "format_map"}

# Maps each name to whether its value is read. A name that is only appended to, or only counted up, is not.
Uses = dict[str, bool]


class CodeNames(NamedTuple):
    globals: Uses
    attributes: Uses
    cells: Uses
    imports: list[str]
    uses_reflection: bool


def _only_updates(following: Sequence[dis.Instruction]) -> bool:
    """Return whether the instructions after a load are those of `name.append(...)` or `name += constant`."""
    if len(following) < 2:
        return False
    first, second = following[:2]
    if first.opname in _ATTRIBUTE_LOADS:
        return first.argval in ("append", "extend")
    adds_in_place = second.opname == "INPLACE_ADD" or second.argrepr == "+="
    return first.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and adds_in_place


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> CodeNames:
    """Return the names that the code uses. The cells include those that nested functions use."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    global_names: Uses = {}
    cells: Uses = {}
    # The interpreter looks up special methods, and decorated ones, under the code's own name.
    attributes: Uses = {code.co_name: True}
    imports = []
    uses_reflection = not _REFLECTION.isdisjoint(code.co_names)
    for place, instruction in enumerate(instructions):
        name = instruction.argval
        for loads, uses in (
            (_GLOBAL_LOADS, global_names),
            (_ATTRIBUTE_LOADS, attributes),
            (_CELL_LOADS, cells),
        ):
            if instruction.opname in loads:
                uses[name] = uses.get(name, False) or not _only_updates(instructions[place + 1 : place + 3])
        if instruction.opname == "IMPORT_NAME":
            imports.append(name)
        uses_reflection |= instruction.opname == "MATCH_CLASS"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for name, is_read in names_in(constant).cells.items():
                cells[name] = cells.get(name, False) or is_read
    return CodeNames(global_names, attributes, cells, imports, uses_reflection)
