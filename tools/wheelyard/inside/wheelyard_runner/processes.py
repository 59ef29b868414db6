"""Finding, ending and describing the processes that the supervisor started."""

from __future__ import annotations

import contextlib
import os
import signal
import sys

# Makes a test process write its Python stacks, from a C handler that needs no GIL.
STACK_SIGNAL = signal.SIGRTMAX - 2 if sys.platform == "linux" else signal.SIGUSR2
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


def descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdigit() and (found := _state_and_parent(name)) and found[0] != b"Z":
            children.setdefault(found[1], []).append(int(name))
    family = [ancestor]
    for pid in family:
        family.extend(children.pop(pid, ()))
    return family[1:]


def send(pid: int, number: int) -> None:
    """Signal a process or, with a negative id, a group, that may already be gone."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_family(leader: int) -> None:
    """Kill a group's leader, its group, and those of its descendants that left the group."""
    send(-leader, signal.SIGSTOP)
    for pid in [*descendants(leader), -leader]:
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
