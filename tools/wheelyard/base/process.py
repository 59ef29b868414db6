"""Runs the short commands that wheelyard needs on this machine. `--verbose` shows each of them."""

from __future__ import annotations

import logging
import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.text import escape_controls

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str  # decoded as file names are, so that any name survives the round trip
    stderr: str


def announce(argv: Sequence[str | Path]) -> None:
    """For a command that is started in some other way than `run`."""
    _logger.info("$ %s", escape_controls(shlex.join(map(str, argv))))


def run(
    argv: Sequence[str | Path],
    *,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> Finished:
    """Run a command to its end. Raises OSError if it cannot start, and TimeoutExpired."""
    announce(argv)
    done = subprocess.run(
        argv, cwd=folder, env=env, input=os.fsencode(stdin), capture_output=True, timeout=timeout
    )
    return Finished(done.returncode, os.fsdecode(done.stdout), done.stderr.decode(errors="replace"))


def ask(*argv: str | Path, stdin: str = "", timeout: float = 30) -> str:
    """The output of a program that need not be there. It is empty if the program fails in any way."""
    try:
        finished = run(argv, stdin=stdin, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if finished.code != 0:
        return ""
    return finished.stdout
