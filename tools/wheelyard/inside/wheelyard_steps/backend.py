"""Calls a project's build backend (PEP 517). Run as a script by the build environment's Python."""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
import traceback
from typing import Any


def _unmet_requirements(backend: Any, order: dict[str, Any]) -> list[str]:
    """Asked in a forked child: a backend may keep state, and a second interpreter would import it again."""
    hook = getattr(backend, f"get_requires_for_build_{order['kind']}", None)
    if hook is None:
        return []
    answer = order["answer"]
    sys.stdout.flush()
    if child := os.fork():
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


def main(order: dict[str, Any]) -> None:
    sys.argv[1:] = []
    sys.path[:1] = [os.path.abspath(folder) for folder in order["path"]]
    module, _, attributes = order["backend"].partition(":")
    backend = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    if _unmet_requirements(backend, order):
        sys.exit(order["needs_more"])
    getattr(backend, f"build_{order['kind']}")(order["out"], order["settings"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
