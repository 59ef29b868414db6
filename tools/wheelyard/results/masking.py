"""Takes secrets out of recorded results, before they are stored and before any report is made of them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from wheelyard.base.files import write_atomically
from wheelyard.base.logs import Redactor
from wheelyard.inside.messages.job_spec import RESULTS_FILE

_PROSE = ("message", "details", "reason")
_KEYWORDS = ("record", "outcome", "kind")
# Masking a shorter secret in the names of tests could make two of them one.
_SHORTEST_IN_A_NAME = 8


def _in_names(value: Any, redact: Redactor) -> Any:
    if isinstance(value, str):
        return redact.text(value, _SHORTEST_IN_A_NAME)
    if isinstance(value, list):
        return [_in_names(item, redact) for item in value]
    if isinstance(value, dict):
        return {_in_names(name, redact): _in_names(item, redact) for name, item in value.items()}
    return value


def _masked_line(line: bytes, redact: Redactor) -> bytes:
    if b"\\" not in line and redact(line) == line:  # nothing in it is escaped, so nothing can hide
        return line
    try:
        record = json.loads(line)
    except ValueError:  # the runner was killed as it wrote this
        return redact(line)
    for name, value in record.items():
        if name in _PROSE:
            record[name] = redact.text(value)
        elif name not in _KEYWORDS:
            record[name] = _in_names(value, redact)
    return json.dumps(record, separators=(",", ":")).encode()


def mask_results(folder: Path, redact: Redactor) -> None:
    path = folder / RESULTS_FILE
    if redact.has_secrets and path.is_file():
        lines = path.read_bytes().splitlines()
        write_atomically(path, b"".join(_masked_line(line, redact) + b"\n" for line in lines))
