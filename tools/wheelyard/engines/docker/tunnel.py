"""A socket on this machine that leads, through `ssh`, to the engine of another.

The SDK's own ssh transport needs paramiko even to call `ssh`, and cannot carry a container's input.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import socket
import subprocess
import threading

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.config.remote import SshAddress
from wheelyard.engines.ssh_client import SshClient

_PROGRAMS = {"docker": "--host", "podman": "--url"}  # and how each is told of a socket
_FIND_PROGRAM = "\n".join(f"command -v {name} >/dev/null && echo wheelyard has {name}" for name in _PROGRAMS)


def _forward(listener: socket.socket, argv: list[str]) -> None:
    with contextlib.suppress(OSError):
        while True:
            connection, _ = listener.accept()
            with connection:
                # In a session of its own, so that Ctrl-C leaves it to carry the cleaning up.
                relay = subprocess.Popen(
                    argv,
                    stdin=connection.fileno(),
                    stdout=connection.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            threading.Thread(target=relay.wait, daemon=True).start()


@functools.cache
def open_tunnel(address: SshAddress) -> str:
    """Forward a remote engine's socket for as long as this process lives, and return the local URL."""
    client = SshClient(address, _FIND_PROGRAM)
    atexit.register(client.close)
    program = next((name for name in _PROGRAMS if f"wheelyard has {name}" in client.output), None)
    if program is None:
        raise UnusableEnvironment(
            f"{address} has neither docker nor podman on its PATH",
            f"Install one there. To test there with no engine, use --test-on {address}.",
        )
    which_socket = [_PROGRAMS[program], f"unix://{address.path}"] if address.path else []
    path = client.folder / "engine"
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    argv = client.argv([program, *which_socket, "system", "dial-stdio"])
    threading.Thread(target=_forward, args=(listener, argv), daemon=True).start()
    return f"unix://{path}"
