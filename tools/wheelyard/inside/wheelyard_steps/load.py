"""Loads each native library of an installed distribution once. Run as a script by the tests' Python.

A suite may turn a failed import into skips, or have no device to run on. This fails all the same.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable

NEEDS_DRIVER = 76


def _libraries(distribution: str) -> list[str]:
    found = []
    for file in importlib.metadata.files(distribution) or ():
        if file.name.endswith(".so") or ".so." in file.name:
            with open(str(file.locate()), "rb") as stream:
                if stream.read(4) == b"\x7fELF":
                    found.append(str(file.locate()))
    return found


def _modules(distribution: str) -> list[str]:
    files = importlib.metadata.files(distribution) or ()
    return sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)})


def _import_all(distributions: Iterable[str]) -> None:
    for distribution in distributions:
        for module in _modules(distribution):
            with contextlib.suppress(Exception):  # only what it loads on the way matters here
                importlib.import_module(module)


def _load_all(libraries: Iterable[str]) -> dict[str, str]:
    """The failures. A library may rely on a sibling that its package loads first, so order cannot matter."""
    failures = dict.fromkeys(libraries, "")
    count = len(failures) + 1
    while 0 < len(failures) < count:
        count = len(failures)
        for path in list(failures):
            try:
                print(f"loading {os.path.basename(path)}", flush=True)
                ctypes.CDLL(path, os.RTLD_NOW)
                del failures[path]
            except OSError as error:
                failures[path] = str(error)
    return failures


def main(distribution: str, *external: str) -> int:
    _import_all(external)
    failures = _load_all(_libraries(distribution))
    if failures:
        _import_all([distribution])
        failures = _load_all(failures)
    if any("libcuda.so.1: cannot open" in error for error in failures.values()):
        print("there is no NVIDIA driver here")
        return NEEDS_DRIVER
    for path, error in failures.items():
        print(f"{path} does not load: {error}")
    return 1 if failures else 0


if __name__ == "__main__":
    del sys.path[0]
    code = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(code)  # libraries that were loaded outside their usual order need not unload in peace
