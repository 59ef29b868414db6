"""Calls a project's build backend (PEP 517). Run as a script by the build environment's Python."""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import functools
import gc
import importlib
import json
import os
import sys
import traceback
import zipfile
from collections.abc import Iterator
from typing import Any

_SLOW_TO_IMPORT = ("Cython", "numpy", "pybind11", "setuptools", "torch")


def _opening_imports() -> Iterator[str]:
    """What setup.py imports before any code of the project's own can change how that goes."""
    with open("setup.py", "rb") as stream:
        statements = ast.parse(stream.read()).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            names = [statement.module or ""]
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        else:
            return
        for name in names:
            top = name.partition(".")[0]
            if os.path.exists(top) or os.path.exists(f"{top}.py"):
                return
            if top in _SLOW_TO_IMPORT:
                yield name
            elif top not in sys.stdlib_module_names:
                return


def _unmet_requirements(backend: Any, order: dict[str, Any]) -> list[str]:
    """Asked in a forked child: a backend may keep state, and a second interpreter would import it again."""
    hook = getattr(backend, f"get_requires_for_build_{order['kind']}", None)
    if hook is None:
        return []
    answer = order["answer"]
    sys.stdout.flush()
    if child := os.fork():
        if order["backend"].startswith("setuptools."):
            with contextlib.suppress(Exception):  # the child runs the same lines, and reports what is wrong
                for name in _opening_imports():
                    importlib.import_module(name)
        if os.waitpid(child, 0)[1]:
            sys.exit(1)
        with open(answer) as stream:
            return [each for each in json.load(stream) if each not in order["installed"]]
    code = 1
    try:
        requirements = list(hook(order["settings"]))
        with open(answer, "w") as stream:
            json.dump(requirements, stream)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def _leave_wheel_uncompressed(out: str) -> None:
    """The repair step unpacks it at once, and compresses what it ships."""
    original = zipfile.ZipFile.open

    def open_member(archive: Any, member: Any, mode: Any = "r", *more: Any, **named: Any) -> Any:
        path = str(archive.filename)
        if mode == "w" and isinstance(member, zipfile.ZipInfo) and fnmatch.fnmatch(path, f"{out}/*.whl"):
            member.compress_type = zipfile.ZIP_STORED
        return original(archive, member, mode, *more, **named)

    zipfile.ZipFile.open = open_member  # type: ignore[method-assign, assignment]


def main(order: dict[str, Any]) -> None:
    gc.set_threshold(100_000)  # imports and Cython make many objects and little garbage
    sys.argv[1:] = []
    sys.path[:1] = [os.path.abspath(folder) for folder in order["path"]]
    module, _, attributes = order["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if _unmet_requirements(backend, order):
        sys.exit(order["needs_more"])
    _leave_wheel_uncompressed(order["out"])
    getattr(backend, f"build_{order['kind']}")(order["out"], order["settings"])
    gc.freeze()  # or leaving would walk over every object


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
