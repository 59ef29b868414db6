"""Finds the modules that a Python file imports, and the strings by which it may name a file."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass, field

# An import under such a condition may rightly be missing from a wheel for Linux.
_NOT_ALWAYS = re.compile(r"TYPE_CHECKING|platform|os\.name|__name__|version_info|(?i:windows|win32|darwin)")
_CATCHES_IMPORT_ERROR = re.compile(r"\b(ImportError|ModuleNotFoundError|Exception|BaseException)\b")


@dataclass
class References:
    modules: set[str] = field(default_factory=set)  # absolute names. Some are attributes, and no modules
    strings: set[str] = field(default_factory=set)  # all but docstrings


def _is_optional(node: ast.Try) -> bool:
    """Return whether the statement goes on without a module that its body cannot import."""
    for handler in node.handlers:
        catches = handler.type is None or _CATCHES_IMPORT_ERROR.search(ast.unparse(handler.type))
        if catches and not isinstance(handler.body[-1], ast.Raise):
            return True
    return False


def _absolute(name: str, level: int, package: str) -> str:
    if not level:
        return name
    parts = package.split(".")
    return ".".join(filter(None, [*parts[: len(parts) - level + 1], name]))


def _imported_by(node: ast.AST, package: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parent = _absolute(node.module or "", node.level, package)
        return [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    if isinstance(node, ast.Call) and node.args:
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        name = getattr(node.args[0], "value", None)
        if function in ("import_module", "__import__") and isinstance(name, str):
            bare = name.lstrip(".")
            return [_absolute(bare, len(name) - len(bare), package)]
    return []


def _children_that_matter(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    if isinstance(node, ast.If) and _NOT_ALWAYS.search(ast.unparse(node.test)):
        return []
    if isinstance(node, ast.Try) and _is_optional(node):
        return [*node.orelse, *node.finalbody]
    if isinstance(node, ast.With):
        context = " ".join(ast.unparse(item) for item in node.items)
        if "suppress(" in context and _CATCHES_IMPORT_ERROR.search(context):
            return []
    return list(ast.iter_child_nodes(node))


def find_references(source: bytes, package: str) -> References:
    """Return what a module of `package` needs. A file that this Python cannot parse needs nothing."""
    found = References()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the file's escape sequences
            pending: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return found
    while pending:
        node = pending.pop()
        found.modules.update(_imported_by(node, package))
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.strings.add(node.value)
        pending += _children_that_matter(node)
    return found
