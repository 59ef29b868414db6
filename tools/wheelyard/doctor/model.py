"""What `wheelyard doctor` found."""

from __future__ import annotations

from typing import Literal

import msgspec

FORMAT = 1

# `absent` is something optional that is not there. Only a `problem` stops a run.
Status = Literal["ok", "absent", "warning", "problem"]


class Check(msgspec.Struct, frozen=True):
    subject: str
    status: Status
    summary: str
    remedy: str = ""
    details: tuple[str, ...] = ()


class Diagnosis(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    ok: bool
    checks: list[Check]
