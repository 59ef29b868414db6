"""Runs one command or step program for the agent, and leaves none of its processes behind."""

from __future__ import annotations

import importlib
import math
import os
import re
import selectors
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .. import processes
from ..messages.wire import BLOCK, BLOCK_BYTES, Message, Wire
from . import isolation

_POLL_SECONDS = 0.05
_EXIT_POLL_SECONDS = 0.002
_CANNOT_START = 127  # as in a shell
_MEMORY_EVENTS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    # If this is set, `argv` is a function of a package in that directory, and then its arguments.
    library: str | None
    folder: str
    env: Mapping[str, str]
    leaves_network: bool


def _kill_descendants() -> None:
    """Kill a generation at a time, since the children of each become the agent's own."""
    while children := processes.children(os.getpid()):
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def kills_for_memory() -> int:
    """Return how many processes of this container the kernel has killed for lack of memory."""
    events = "".join(path.read_text() for path in map(Path, _MEMORY_EVENTS) if os.access(path, os.R_OK))
    return sum(map(int, re.findall(r"^oom_kill (\d+)", events, re.MULTILINE)))


def _call_function(launch: Launch) -> int:
    """Run a step program in this forked process, which has already paid for Python's start."""
    os.environ.clear()
    os.environ.update(launch.env)
    tempfile.tempdir = None
    # The agent's own stream may have been locked by its other thread.
    sys.stdout = sys.stderr = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.path.append(str(launch.library))
    module, _, function = launch.argv[0].rpartition(".")
    return int(getattr(importlib.import_module(module), function)(*launch.argv[1:]))


def _become(launch: Launch, output: int) -> NoReturn:
    code = _CANNOT_START
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.closerange(3, 256)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(launch.folder)
        if launch.leaves_network:
            isolation.leave_network()
        if launch.library is None:
            os.execvpe(launch.argv[0], list(launch.argv), launch.env)
        code = 1
        code = _call_function(launch)
        sys.stdout.flush()
    except BaseException:  # nothing may return into the agent's own code
        os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        os._exit(code)


def _exit_code(child: int) -> int | None:
    """Reap every process that has ended, as init would. Return the child's exit code if it is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            code = os.waitstatus_to_exitcode(ended[1])
            return code if code >= 0 else 128 - code  # as a shell reports a signal
    return None


def _follow(child: int, output: int, wire: Wire, timeout: float | None, silence: float | None) -> int | None:
    """Send the child's output until it ends, and return its exit code, or None if time runs out.

    Raises EOFError if the harness is gone.
    """
    heard, pause = time.monotonic(), _POLL_SECONDS
    deadline = heard + (timeout or math.inf)
    with selectors.DefaultSelector() as selector:
        selector.register(output, selectors.EVENT_READ)
        selector.register(sys.stdin, selectors.EVENT_READ)
        while (code := _exit_code(child)) is None:
            if time.monotonic() > deadline:
                return None
            if time.monotonic() > heard + (silence or math.inf):
                raise EOFError
            ready = selector.select(pause)
            pause = min(pause * 2, _POLL_SECONDS)
            for key, _ in ready:
                if key.fileobj is sys.stdin:
                    wire.wait_for_bytes()
                    heard = time.monotonic()
                elif block := os.read(output, BLOCK_BYTES):
                    wire.send(BLOCK, block)
                else:  # it closed its output, and is most likely about to end
                    selector.unregister(output)
                    pause = _EXIT_POLL_SECONDS
    return code


def run(launch: Launch, wire: Wire, timeout: float | None, silence: float | None) -> Message:
    """Run a command or a step program, and return how it ended.

    `silence` is how long the harness may say nothing before it counts as lost.
    """
    output, child_output = os.pipe()
    child = os.fork()
    if child == 0:
        _become(launch, child_output)
    os.close(child_output)
    try:
        try:
            code = _follow(child, output, wire, timeout, silence)
        finally:
            _kill_descendants()
        while block := os.read(output, BLOCK_BYTES):
            wire.send(BLOCK, block)
    finally:
        os.close(output)
    return {"code": 128 + signal.SIGKILL if code is None else code, "timed_out": code is None}
