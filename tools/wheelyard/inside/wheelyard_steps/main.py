"""Starts one of the programs in the working folder, with the job that the harness left there."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from .common import StepError
from .jobs import ERROR_FILE, JOB_FILE


def _adopt_environment(env: Path) -> None:
    """One that was made on another machine gets this one's Python."""
    if not env.is_dir() or (env / "bin/python").resolve() == Path(sys.executable).resolve():
        return
    import venv

    for path in (env / "pyvenv.cfg", *(env / "bin").glob("python"), *(env / "bin").glob("python3*")):
        path.unlink(missing_ok=True)
    venv.EnvBuilder(symlinks=True, upgrade=True).create(env)


def main(program: str) -> None:
    """`program` is `MODULE.FUNCTION`. It gets the working folder, the job's fields and the shell.

    The shell is None, except under `wheelyard shell`, where it takes the place of the program's last command.
    """
    work = Path.cwd()
    for name in ("home", "tmp", "out"):
        (work / name).mkdir(exist_ok=True)
    _adopt_environment(work / "env")
    module, _, function = program.partition(".")
    run = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    order = json.loads((work / JOB_FILE).read_text())
    try:
        run(work, order["job"], order["shell"])
    except StepError as error:
        print(error, file=sys.stderr)
        if error.remedy:
            (work / ERROR_FILE).write_text(
                json.dumps({"cause": str(error), "remedy": error.remedy, "claim": error.claim})
            )
        sys.exit(error.code)
