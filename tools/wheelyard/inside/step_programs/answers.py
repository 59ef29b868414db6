"""A step program's answer: what it was doing, its result so far, and the error that stopped it.

The answer is written again at each change, so the harness gets it even if the program is killed or becomes
another one. The result has the fields of the program's dataclass in `jobs.py`.
"""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from ..messages import ANSWER_FILE

_answer: dict[str, Any] = {"result": {}}


def _write(work: Path) -> None:
    (work / ANSWER_FILE).write_text(json.dumps(_answer, default=dataclasses.asdict))


def report(work: Path, **fields: object) -> None:
    """Set some fields of the result."""
    _answer["result"].update(fields)
    _write(work)


def report_phase(work: Path, doing: str) -> None:
    _answer["phase"] = doing
    _write(work)


def report_error(work: Path, cause: str, remedy: str, claim: str | None) -> None:
    _answer["error"] = {"cause": cause, "remedy": remedy, "claim": claim}
    _write(work)
