"""Runs a command in a container on the caller's own terminal, for `wheelyard shell`."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import docker
from docker.utils.socket import STDERR, frames_iter


def raw_socket(stream: Any) -> socket.socket:
    """Return the socket of an attached stream. The SDK wraps a plain socket, and no other kind."""
    connection: socket.socket = getattr(stream, "_sock", stream)
    return connection


def run_on_terminal(
    client: docker.APIClient, container: str, argv: Sequence[str], env: Mapping[str, str], **options: Any
) -> str:
    """Run a command on the caller's terminal. Return the id of the execution, once its output has ended."""
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    created = client.exec_create(
        container, list(argv), environment=dict(env), stdin=True, tty=on_terminal, **options
    )
    execution = str(created["Id"])
    stream: Any = client.exec_start(execution, tty=on_terminal, socket=True)
    with contextlib.ExitStack() as stack:
        if on_terminal:
            stack.enter_context(_raw_terminal(client, execution))
        threading.Thread(target=_send_input, args=(raw_socket(stream),), daemon=True).start()
        for kind, data in frames_iter(stream, on_terminal):
            output = sys.stderr if kind == STDERR else sys.stdout
            output.buffer.write(data)
            output.flush()
    return execution


@contextlib.contextmanager
def _raw_terminal(client: docker.APIClient, execution: str) -> Iterator[None]:
    def resize(*_: object) -> None:
        size = os.get_terminal_size()
        with contextlib.suppress(OSError):
            client.exec_resize(execution, size.lines, size.columns)

    saved = termios.tcgetattr(sys.stdin)
    previous = signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(sys.stdin, termios.TCSANOW)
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
