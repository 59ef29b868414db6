"""Runs one command for the agent, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .wire import BLOCK, BLOCK_BYTES, SILENCE_SECONDS, Message, Wire

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


def adopt_orphans() -> None:
    """So that even a process which left its session, as a daemon does, stays a descendant of the agent."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.append(int(pid))
    return children


def _kill_descendants() -> None:
    """A generation at a time, since the children of each become the agent's own."""
    while children := _children():
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _kills_for_memory() -> int:
    """How many processes of this container the kernel has killed for want of memory."""
    events = "".join(path.read_text() for path in map(Path, _MEMORY_EVENTS) if os.access(path, os.R_OK))
    return sum(map(int, re.findall(r"^oom_kill (\d+)", events, re.MULTILINE)))


def _reap_orphans(child: subprocess.Popen[bytes]) -> None:
    """As init would. A test may be waiting for one of them to disappear."""
    while (
        ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    ) and ended.si_pid != child.pid:
        os.waitpid(ended.si_pid, 0)


def _follow(child: subprocess.Popen[bytes], wire: Wire, timeout: float | None) -> bool:
    """Send its output until it ends. False if time runs out. Raises EOFError if the harness is gone."""
    assert child.stdout
    heard = time.monotonic()
    deadline = heard + (timeout or math.inf)
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        selector.register(sys.stdin, selectors.EVENT_READ)
        while child.poll() is None:
            if time.monotonic() > deadline:
                return False
            if time.monotonic() > heard + SILENCE_SECONDS:
                raise EOFError
            _reap_orphans(child)
            for ready, _ in selector.select(_POLL_SECONDS):
                if ready.fileobj is sys.stdin:
                    wire.wait_for_bytes()
                    heard = time.monotonic()
                elif output := os.read(ready.fd, BLOCK_BYTES):
                    wire.send(BLOCK, output)
                else:  # it closed its output, and is most likely about to end
                    selector.unregister(child.stdout)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(_POLL_SECONDS)
    return True


def run(
    argv: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float | None, wire: Wire
) -> Message:
    earlier_kills = _kills_for_memory()
    with subprocess.Popen(
        argv,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        assert child.stdout
        try:
            ended_in_time = _follow(child, wire, timeout)
        finally:
            child.kill()
            code = child.wait()
            _kill_descendants()
        while output := os.read(child.stdout.fileno(), BLOCK_BYTES):
            wire.send(BLOCK, output)
    return {
        "code": code if code >= 0 else 128 - code,  # as a shell reports a signal
        "timed_out": not ended_in_time,
        "out_of_memory": _kills_for_memory() > earlier_kills,
    }
