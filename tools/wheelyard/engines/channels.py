"""The streams of bytes over which the harness reaches its agents."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Protocol

from wheelyard.base.errors import Cancelled
from wheelyard.inside.messages.wire import BLOCK_BYTES, SILENCE_SECONDS


class Channel(Protocol):
    """A stream of bytes to an agent. It raises OSError if it breaks, or is silent for too long."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Wait for some bytes. Return none once the stream has ended."""

    def why_lost(self) -> str:
        """Return what the engine knows about why the channel broke."""

    def close(self) -> None:
        """Close the channel, from any thread and any number of times.

        The agent then stops all that it runs.
        """


class SocketChannel:
    """The part of a channel that a socket provides."""

    def __init__(self, connection: socket.socket, *, is_local: bool = False) -> None:
        """Wrap a connected socket.

        A local agent is never taken for lost because it is silent, as it is while a run is suspended.
        """
        self._socket = connection
        connection.settimeout(None if is_local else SILENCE_SECONDS)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(BLOCK_BYTES)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class Channels:
    """An engine's open channels, so that it can close them all at once."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._open: set[Channel] = set()

    @contextlib.contextmanager
    def watch(self, channel: Channel) -> Iterator[Channel]:
        self._open.add(channel)
        try:
            self.stop_if_closed()
            yield channel
        finally:
            self._open.discard(channel)
            channel.close()

    def stop_if_closed(self) -> None:
        if self.closed.is_set():
            raise Cancelled

    def close(self) -> None:
        self.closed.set()
        for channel in list(self._open):
            channel.close()
