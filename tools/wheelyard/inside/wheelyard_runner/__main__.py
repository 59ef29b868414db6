"""`python wheelyard_runner supervise RESULTS`, and the two kinds of process that the supervisor starts."""

import importlib
import os
import sys

_ROLES = {"supervise": "supervisor", "pytest": "launcher", "coverage": "line_coverage"}

if __name__ == "__main__":
    # As under the `pytest` command, neither this folder nor the working folder can shadow a package.
    del sys.path[0]
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    role, path = sys.argv[1:]
    sys.exit(importlib.import_module(f"wheelyard_runner.{_ROLES[role]}").main(path))
