from __future__ import annotations

import fcntl
import importlib
import json
import os
import sys
from pathlib import Path

from .common import StepError
from .jobs import JOB_FILE


def _wait_at(gate: str) -> None:
    with open(gate, "rb") as stream:
        fcntl.flock(stream, fcntl.LOCK_SH)
        if not stream.read():
            os._exit(0)
    os.unlink(gate)


def main(step: str, gate: str | None = None) -> None:
    work = Path.cwd()
    module = importlib.import_module(f"{__package__}.{step}")
    if gate:
        _wait_at(gate)
    try:
        module.run(work, module.Job(**json.loads((work / JOB_FILE).read_text())))
    except StepError as error:
        print(error, file=sys.stderr)
        sys.exit(error.code)
