"""Names for what a run leaves outside itself, from which any later run can tell whether it has died."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from pathlib import Path


@functools.cache
def _machine() -> str:
    """Return an id for this host and PID namespace, outside which process numbers mean nothing."""
    namespace = Path("/proc/self/ns/pid")
    identity = f"{os.uname().nodename}:{os.readlink(namespace) if namespace.is_symlink() else ''}"
    return hashlib.sha256(identity.encode()).hexdigest()[:8]


def _start_time(pid: int) -> str | None:
    """Return a process's start time, which tells it from a later one with its number.

    It is "0" for a zombie, and None if it cannot be read.
    """
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return "0" if fields[0] == b"Z" else fields[19].decode()


def run_name() -> str:
    return f"wheelyard-{_machine()}-{os.getpid()}-{_start_time(os.getpid()) or 1}"


def is_abandoned(name: str) -> bool:
    """Return whether `name` starts with the name of a run on this machine that is no longer alive."""
    found = re.match(rf"wheelyard-{_machine()}-(\d{{1,9}})-(\d+)(-|$)", name)
    if not found:
        return False
    try:
        os.kill(int(found[1]), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _start_time(int(found[1])) not in (None, found[2])
