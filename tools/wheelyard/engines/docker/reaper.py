"""A process that outlives a killed run just long enough to remove its containers.

nox gives its child half a second after Ctrl-C, and SIGKILL gives none. The reaper waits in a session of its
own on a pipe from the run. Each line adds (`+`) or withdraws (`-`) a container to remove when it closes.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
import time

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from wheelyard.engines.docker.reaper import reap; reap()"
# A request to create a container may still be in the engine's hands when its sender dies.
_PAUSES = (0.0, 0.5, 1.0, 5.0)


class Reaper:
    """The run's end of the pipe. The process starts when there is first something to watch."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._writing = threading.Lock()

    def watch(self, name: str) -> None:
        self._send(f"+{name}")

    def forget(self, name: str) -> None:
        self._send(f"-{name}")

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


def reap() -> None:
    watched: set[str] = set()
    for line in sys.stdin:
        if line.startswith("+"):
            watched.add(line[1:].strip())
        else:
            watched.discard(line[1:].strip())
    if not watched:
        return
    from wheelyard.engines.docker.client import connect  # most reapers have nothing to do

    client = connect()
    for pause in _PAUSES:
        time.sleep(pause)
        for name in list(watched):
            with contextlib.suppress(OSError):  # not there, or not yet
                client.remove_container(name, force=True, v=True)
                watched.remove(name)
        if not watched:
            return
