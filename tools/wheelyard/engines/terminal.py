"""Joins the caller's terminal, or its pipes, to a container."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import termios
import threading
import tty as terminals
from collections.abc import Iterator
from typing import Any

import docker
from docker.utils.socket import STDERR, frames_iter


@contextlib.contextmanager
def _raw_terminal(client: docker.APIClient, container: str) -> Iterator[None]:
    def resize(*_: object) -> None:
        size = os.get_terminal_size()
        with contextlib.suppress(OSError):
            client.resize(container, size.lines, size.columns)

    saved = termios.tcgetattr(sys.stdin)
    previous = signal.signal(signal.SIGWINCH, resize)
    try:
        terminals.setraw(sys.stdin, termios.TCSANOW)
        resize()
        yield
    finally:
        signal.signal(signal.SIGWINCH, previous)
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, saved)


def _send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 65536):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def attach_terminal(client: docker.APIClient, container: str, *, tty: bool) -> None:
    """Start the container, and return when it closes its output."""
    stream: Any = client.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    client.start(container)
    with _raw_terminal(client, container) if tty else contextlib.nullcontext():
        threading.Thread(target=_send_input, args=(getattr(stream, "_sock", stream),), daemon=True).start()
        for kind, data in frames_iter(stream, tty):
            output = sys.stderr if kind == STDERR else sys.stdout
            output.buffer.write(data)
            output.flush()
