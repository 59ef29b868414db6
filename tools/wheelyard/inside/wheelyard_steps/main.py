from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from .common import StepError
from .jobs import JOB_FILE


def main(step: str) -> None:
    work = Path.cwd()
    module = importlib.import_module(f"{__package__}.{step}")
    try:
        module.run(work, module.Job(**json.loads((work / JOB_FILE).read_text())))
    except StepError as error:
        print(error, file=sys.stderr)
        sys.exit(error.code)
