"""Cuts a command off from the network where no container does: `python isolation.py PROGRAM ARGUMENTS`.

The command keeps a loopback interface of its own, as in a container, since tests start servers on it.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def _interface_flags(name: str, request: int, flags: int = 0) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        return int(_IFREQ.unpack(fcntl.ioctl(handle, request, _IFREQ.pack(name.encode(), flags)))[1])


def has_network() -> bool:
    """Whether an interface other than loopback is up. Nothing is sent to find out."""
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    return any(_interface_flags(name, _SIOCGIFFLAGS) & _IFF_UP for name in others)


def offline_launcher() -> list[str] | None:
    """What to put ahead of a command so that it has no network. None if this machine allows no way."""
    if not has_network():
        return []
    launcher = [sys.executable, "-I", "-S", os.path.abspath(__file__)]
    tried = subprocess.run([*launcher, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True)
    return launcher if tried.returncode == 0 else None


def _leave_network() -> None:
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    user, group = os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET) != 0:  # without privileges, it takes a user namespace too
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _interface_flags("lo", _SIOCSIFFLAGS, _IFF_UP)


if __name__ == "__main__":
    _leave_network()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[1], sys.argv[1:])
