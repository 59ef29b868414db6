"""Cuts a process off from the network where no container does.

The process keeps a loopback interface of its own, as in a container, since tests start servers on it.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 1
_IFREQ = struct.Struct("16sH22x")


def _interface_flags(name: str, request: int, flags: int = 0) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        return int(_IFREQ.unpack(fcntl.ioctl(handle, request, _IFREQ.pack(name.encode(), flags)))[1])


def has_network() -> bool:
    """Return whether an interface other than loopback is up. Nothing is sent to find out."""
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    return any(_interface_flags(name, _SIOCGIFFLAGS) & _IFF_UP for name in others)


def leave_network() -> None:
    """Move this process, which must have one thread, to a network namespace of its own."""
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    user, group = os.geteuid(), os.getegid()
    if unshare(_CLONE_NEWNET) != 0:  # without privileges, it takes a user namespace too
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _interface_flags("lo", _SIOCSIFFLAGS, _IFF_UP)


def can_leave_network() -> bool:
    """Return whether this machine allows a network namespace, by trying it in a child."""
    child = os.fork()
    if child == 0:
        code = 1
        try:
            leave_network()
            code = 0
        finally:
            os._exit(code)
    return os.waitpid(child, 0)[1] == 0
