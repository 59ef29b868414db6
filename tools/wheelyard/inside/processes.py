"""Finds, ends and describes the processes that the agent or the test supervisor started."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time

# These make a test process write its Python stacks, from a C handler that needs no GIL. After the second it
# dies at once: any signal ends a sleep in C, and the test would otherwise go on and pass.
STACK_SIGNAL = signal.SIGRTMAX - 2 if sys.platform == "linux" else signal.SIGUSR2
FATAL_STACK_SIGNAL = signal.SIGRTMAX - 3 if sys.platform == "linux" else signal.SIGVTALRM
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(option, *(ctypes.c_ulong(each) for each in (value, 0, 0, 0)))


def adopt_orphans() -> None:
    """Keep even a test's daemons among this process's descendants, so that they can be found."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _state_and_parent(pid: int | str) -> tuple[bytes, int] | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            state, parent = stream.read().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return None
    return state, int(parent)


def is_alive(pid: int) -> bool:
    if found := _state_and_parent(pid):
        return found[0] not in (b"Z", b"X")
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _children_by_parent(*, with_zombies: bool) -> dict[int, list[int]]:
    if not os.path.isdir("/proc"):
        return {}
    by_parent: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (found := _state_and_parent(name)) and (with_zombies or found[0] != b"Z"):
            by_parent.setdefault(found[1], []).append(int(name))
    return by_parent


def children(parent: int) -> list[int]:
    """Return a process's children, including those that have ended and wait to be reaped."""
    return _children_by_parent(with_zombies=True).get(parent, [])


def descendants(ancestor: int) -> list[int]:
    """Return all the living processes below one."""
    by_parent = _children_by_parent(with_zombies=False)
    family = [ancestor]
    for pid in family:
        family.extend(by_parent.pop(pid, ()))
    return family[1:]


def send(pid: int, number: int) -> None:
    """Signal a process or, with a negative id, a group, that may already be gone."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_family(leader: int, patience: float) -> None:
    """Have a test process leave its stack and die; then kill its group and its other descendants."""
    family = descendants(leader)
    send(leader, FATAL_STACK_SIGNAL)
    deadline = time.monotonic() + patience
    while is_alive(leader) and time.monotonic() < deadline:
        time.sleep(0.01)
    for pid in [-leader, *family]:
        send(pid, signal.SIGKILL)


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended without a word"
    if code >= 0:
        return f"exited with code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    reason = "often the out-of-memory killer" if code == -signal.SIGKILL else signal.strsignal(-code)
    return f"was killed by {name} ({reason})"
