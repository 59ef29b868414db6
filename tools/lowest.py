"""Runs pytest on the lower bounds that pyproject.toml declares. `nox -s lowest` calls this."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import nox.project
from uv import find_uv_bin

import devenv
from wheelyard.base.platforms import host_platform
from wheelyard.toolchains import conda

FOLDER = devenv.HOME / "lowest"
# The committed schema is the newest msgspec's, which says more than the oldest's. Users never generate it.
_WRITES_THE_SCHEMA = "tests/harness/config/test_reference.py::test_the_reference_and_the_schema"


def _uv(*arguments: str | Path) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *arguments], cwd=devenv.CHECKOUT, check=True)


def main() -> None:
    project = nox.project.load_toml(devenv.CHECKOUT / "pyproject.toml")["project"]
    oldest = project["requires-python"].removeprefix(">=")
    prefix = conda.ensure_prefix(conda.solve([f"python={oldest}"], host_platform()))
    _uv("venv", "--clear", "--python", prefix / "bin" / "python", FOLDER)
    python = FOLDER / "bin" / "python"

    # Only what users install is held down. The tests' own tools state no bounds, and stay new.
    pins = FOLDER / "pins.txt"
    lowest = ("--resolution=lowest-direct", "--no-deps", "--no-annotate", "--no-header", "--all-extras")
    _uv("pip", "compile", "--python", python, *lowest, "pyproject.toml", "--output-file", pins)
    print(f"Python {oldest} with {', '.join(pins.read_text().split())}", flush=True)
    _uv("pip", "install", "--python", python, "--requirements", pins, "--editable=.", "--group=tests", "pip")

    env = {**os.environ, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    os.execve(python, [str(python), "-m", "pytest", f"--deselect={_WRITES_THE_SCHEMA}", *sys.argv[1:]], env)


if __name__ == "__main__":
    main()
