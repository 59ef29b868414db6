"""Imports modules, resolves entry points and loads libraries. Run as a script by the environment's Python.

It says what it is about to try, so that a crash is blamed on the right thing.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import json
import os
import re
import sys
import traceback
import warnings
from typing import Any

# It names the extension. A package may silence it, so it is not what tells that the GIL is back.
_GIL_WARNING = re.compile(r"\(GIL\) has been enabled to load module '(.+?)'")

_LONGEST_CHAIN, _LONGEST_MESSAGE = 20, 10_000


def _has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def _import_packages_of(distribution: str) -> None:
    files = importlib.metadata.files(distribution) or ()
    for module in sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)}):
        with contextlib.suppress(Exception):  # only what it loads on the way matters here
            importlib.import_module(module)


def _attempt(kind: str, subject: str) -> None:
    if kind == "module":
        importlib.import_module(subject)
    elif kind == "library":
        ctypes.CDLL(subject, os.RTLD_NOW)
    else:
        importlib.metadata.EntryPoint("", subject, "").load()


def describe_chain(error: BaseException | None) -> list[dict[str, Any]]:
    """Return an exception and those that led to it, in the form that `device_errors.py` reads."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < _LONGEST_CHAIN:
        chain.append(
            {
                "types": [each.__name__ for each in type(error).__mro__],
                "message": str(error)[:_LONGEST_MESSAGE],
                "from_importer": isinstance(error, ImportError) and error.name is not None,
            }
        )
        error = error.__cause__ or error.__context__
    return chain


def main(plan_file: str, journal_file: str) -> None:
    with open(plan_file) as stream:
        plan = json.load(stream)
    with open(journal_file, "w", buffering=1) as journal:

        def note(**fields: Any) -> None:
            journal.write(json.dumps(fields) + "\n")

        def failure_of(number: int, kind: str, subject: str) -> BaseException | None:
            note(number=number, error="the process died")
            had_gil = _has_gil()
            try:
                with warnings.catch_warnings(record=True) as warned:
                    _attempt(kind, subject)
            except BaseException as error:  # a module may well call sys.exit
                missing = error.name if isinstance(error, ModuleNotFoundError) else None
                text = f"{type(error).__name__}: {error}"
                note(number=number, error=text, missing=missing, chain=describe_chain(error))
                return error
            with open("/proc/self/maps", errors="replace") as maps:
                paths = {line.split(maxsplit=5)[-1].strip() for line in maps}
            needs_gil = ""
            if _has_gil() and not had_gil:
                named = _GIL_WARNING.search(" ".join(str(each.message) for each in warned))
                needs_gil = named[1] if named else subject
            mapped = [path for path in paths if path.startswith(sys.base_prefix)]
            note(number=number, mapped=mapped, needs_gil=needs_gil)
            return None

        for distribution in plan["external"]:
            _import_packages_of(distribution)
        pending = []
        for number, kind, subject in plan["attempts"]:
            if (error := failure_of(number, kind, subject)) and kind == "library":
                pending.append((number, kind, subject))
            elif error:
                traceback.print_exception(error)
        # A library may rely on a sibling that its package loads first, so their order cannot matter.
        while len(left := [each for each in pending if failure_of(*each)]) < len(pending):
            pending = left
        note(finished=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # libraries that were loaded outside their usual order need not unload in peace
