"""Proof that the tests imported the installed wheel, and not a copy of its source."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from types import ModuleType

from ..messages.import_rules import SUITE_NAMES

_REMEDY = "Keep the tests from loading a copy of the package's source by its path."


def _folders(paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(os.path.join(each, "") for path in paths for each in (path, os.path.realpath(path)))


def _files() -> dict[str, str]:
    found = {}
    for name, module in sorted(sys.modules.copy().items()):
        if issubclass(type(module), ModuleType):
            # Not getattr, which would wake a lazy module.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and os.path.isabs(file):
                found[name] = file
    return found


def stray_imports(wheel_modules: Sequence[str]) -> Iterator[str]:
    """Yield a message for each of the wheel's top-level modules that came from the wrong place."""
    if not wheel_modules:
        return
    installed = _folders([sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
    unreported = set(wheel_modules)
    for name, file in _files().items():
        top = name.partition(".")[0]
        if (
            top not in unreported
            or file.startswith(installed)
            or os.path.realpath(file).startswith(installed)
        ):
            continue
        if _belongs_to_wheel(name, installed):
            unreported.remove(top)
            yield f"`{name}` was imported from {file}, not from the installed wheel. {_REMEDY}"


def _belongs_to_wheel(name: str, installed: Sequence[str]) -> bool:
    """Return whether a module's name is that of one of the wheel's files.

    With `--import-mode=importlib`, copied test modules take names inside the installed package.
    """
    parts = name.split(".")
    if SUITE_NAMES.intersection(parts) or parts[-1].startswith("test_") or parts[-1].endswith("_test"):
        return False
    if len(parts) == 1:
        return True
    places = (os.path.join(folder, *parts[:-1]) for folder in installed)
    entries = (entry for place in places if os.path.isdir(place) for entry in os.listdir(place))
    return any(entry.partition(".")[0] == parts[-1] for entry in entries)
