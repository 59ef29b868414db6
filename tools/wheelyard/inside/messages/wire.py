"""How the harness and its agent speak over one stream of bytes. Both ends use this.

A frame is its kind, its length and its content, which is compressed. The harness sends a request, and the
agent answers each with one last message. Files and output travel as blocks in between.
"""

from __future__ import annotations

import json
import struct
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

# The agent's first bytes. A login shell may print anything ahead of them.
GREETING = b"\nwheelyard agent\n"
BLOCK_BYTES = 1 << 20
BEAT_SECONDS = 10  # a busy agent says so this often, and is answered
SILENCE_SECONDS = 120  # after which either end takes the other for lost

MESSAGE, BLOCK, BEAT = b"m", b"b", b"."
_HEADER = struct.Struct("!cI")
_MOST_BYTES = 1 << 28  # in one frame: the listing of about a million files
Message = dict[str, Any]


class Garbled(Exception):
    """What came is not what the other end can have sent."""


class Wire:
    def __init__(self, receive: Callable[[], bytes], send: Callable[[bytes], object]) -> None:
        """Wrap a stream of bytes.

        `receive` waits for some bytes, and gives none once the stream has ended.
        """
        self.compression = 1  # zlib's level. Within one machine, 0 is quicker
        self._receive = receive
        self._send = send
        self._received = bytearray()
        self._sending = threading.Lock()

    def send(self, kind: bytes, content: bytes = b"") -> None:
        packed = zlib.compress(content, self.compression)
        with self._sending:
            self._send(_HEADER.pack(kind, len(packed)) + packed)

    def send_message(self, **fields: object) -> None:
        self.send(MESSAGE, json.dumps(fields).encode())

    def send_file(self, path: str) -> None:
        with open(path, "rb") as stream:
            while block := stream.read(BLOCK_BYTES):
                self.send(BLOCK, block)
        self.send(BLOCK)

    def wait_for_bytes(self) -> None:
        """Wait until more bytes have arrived. Raises EOFError."""
        data = self._receive()
        if not data:
            raise EOFError
        self._received += data

    def skip_to_greeting(self) -> None:
        while (start := self._received.find(GREETING)) < 0:
            del self._received[: -len(GREETING)]
            self.wait_for_bytes()
        del self._received[: start + len(GREETING)]

    def receive(self) -> tuple[bytes, bytes]:
        """Return the next frame's kind and content."""
        kind, length = _HEADER.unpack(self._take(_HEADER.size))
        if kind not in (MESSAGE, BLOCK, BEAT) or length > _MOST_BYTES:
            raise Garbled("a frame has no known kind, or is too long")
        unpacker = zlib.decompressobj()
        try:
            content = unpacker.decompress(self._take(length), _MOST_BYTES)
        except zlib.error as error:
            raise Garbled(f"a frame is damaged: {error}") from error
        if not unpacker.eof:
            raise Garbled("a frame is cut short, or is too long")
        return kind, content

    def _take(self, count: int) -> bytes:
        while len(self._received) < count:
            self.wait_for_bytes()
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken


def file_blocks(receive: Callable[[], tuple[bytes, bytes]]) -> Iterator[bytes]:
    """Yield the content that `send_file` sent. `receive` gives the frames that are not heartbeats."""
    while True:
        kind, content = receive()
        if kind != BLOCK:
            raise Garbled("a file ends too early")
        if not content:
            return
        yield content
