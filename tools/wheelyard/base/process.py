"""Runs the short commands that wheelyard needs on this machine. `--verbose` shows each of them."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import signal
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


class Children:
    """The commands that several threads run, so that all of them can be ended at once."""

    def __init__(self) -> None:
        self.stopped = False
        self.running: set[subprocess.Popen[bytes]] = set()

    def stop(self) -> None:
        self.stopped = True
        for process in list(self.running):
            _kill_group(process)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def announce(argv: Sequence[str | Path]) -> None:
    """Show a command under `--verbose`. `run` does this by itself."""
    _logger.info("$ %s", escape_controls(shlex.join(map(str, argv))))


def run(
    argv: Sequence[str | Path],
    *,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
    children: Children | None = None,
) -> Finished:
    """Run a command to its end. Raises OSError if it cannot start, and TimeoutExpired.

    As one of `children`, it gets a session of its own, so that its subprocesses can be ended with it. Any
    other command keeps the terminal, on which git may ask for a password.
    """
    announce(argv)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv, cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=bool(children)
    ) as process:
        try:
            if children:
                children.running.add(process)
                if children.stopped:
                    _kill_group(process)
            stdout, stderr = process.communicate(os.fsencode(stdin), timeout)
        except BaseException:
            if children:
                _kill_group(process)
            process.kill()
            raise
        finally:
            if children:
                children.running.discard(process)
    return Finished(process.returncode, os.fsdecode(stdout), stderr.decode(errors="replace"))


def ask(*argv: str | Path, stdin: str = "", timeout: float = 30) -> str:
    """Return the output of a program that need not be there. It is empty if the program fails in any way."""
    try:
        finished = run(argv, stdin=stdin, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if finished.code != 0:
        return ""
    return finished.stdout
