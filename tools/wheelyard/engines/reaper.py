"""A process that outlives a killed run just long enough to remove its containers and processes.

nox gives its child half a second after Ctrl-C, and SIGKILL gives none. The reaper waits in a session of its
own on a pipe from the run. Each line adds (`+`) or withdraws (`-`) something to clean up when it closes.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Literal

_Kind = Literal["container", "group"]
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from wheelyard.engines.reaper import reap; reap()"
# A request to create a container may still be in the engine's hands when its sender dies.
_PAUSES = (0.0, 0.5, 1.0, 5.0)


class Reaper:
    """The run's end of the pipe. The process starts when there is first something to watch."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._writing = threading.Lock()

    def watch(self, kind: _Kind, name: str) -> None:
        self._send(f"+{kind} {name}")

    def forget(self, kind: _Kind, name: str) -> None:
        self._send(f"-{kind} {name}")

    def _send(self, line: str) -> None:
        with self._writing:
            if self._process is None:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )
            assert self._process.stdin
            with contextlib.suppress(BrokenPipeError, ValueError):  # the next run cleans up instead
                self._process.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        with self._writing:
            if self._process and self._process.stdin:
                self._process.stdin.close()
                threading.Thread(target=self._process.wait, daemon=True).start()


def kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def reap() -> None:
    watched: dict[str, set[str]] = {"container": set(), "group": set()}
    for line in sys.stdin:
        kind, name = line[1:].split()
        if line.startswith("+"):
            watched[kind].add(name)
        else:
            watched[kind].discard(name)
    for group in watched["group"]:
        kill_group(int(group))
    if not watched["container"]:
        return
    from wheelyard.engines.docker.client import connect  # most reapers have nothing to do

    client = connect()
    for pause in _PAUSES:
        time.sleep(pause)
        for name in list(watched["container"]):
            with contextlib.suppress(OSError):  # not there, or not yet
                client.remove_container(name, force=True, v=True)
                watched["container"].remove(name)
        if not watched["container"]:
            return
