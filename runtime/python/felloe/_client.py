"""The gRPC transport, through which a context reaches `python -m felloe serve`.

A connection is one stream. Commands are queued and sent in batches, and only a read waits for the worker.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from felloe import _transport, _wire
from felloe._wire import CHUNK_BYTES, MAX_MESSAGE_BYTES, grpc
from felloe.errors import (
    DataLossError,
    FelloeError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    error_for,
)

DEFAULT_TIMEOUT = 10.0
# The caller waits for the worker once it is this far ahead, so that the queue stays small.
_MAX_BYTES_AHEAD = 16 << 20
_BYTES_FOR_A_COMMAND = 1024


def prepare(
    token: str | None, tls_roots: str | os.PathLike[str] | None, timeout: float | None
) -> dict[str, str]:
    """Checks a context's arguments, and gives them as the settings that `Connection` will get."""
    token = os.environ.get(_wire.TOKEN_VARIABLE, "") if token is None else token
    if not _wire.is_token(token):
        raise UnauthenticatedError(
            "a worker needs its token, of 16 to 1024 visible ASCII characters: "
            f"pass token=, or set {_wire.TOKEN_VARIABLE}"
        )
    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    if not 1 <= timeout <= 86400:
        raise InvalidArgumentError(f"the timeout must be from 1 second to a day, not {timeout}")
    return {"token": token, "tls_roots": os.fsdecode(tls_roots or ""), "timeout": str(timeout)}


def _open_channel(address: str, tls_roots: str, timeout: float) -> grpc.Channel:
    options = [
        *_wire.channel_options(timeout),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    # The scheme keeps a host named like one of gRPC's own, such as "unix", a host.
    target = f"dns:///{address}"
    # The token never leaves the machine in the clear.
    if _wire.is_loopback(address) and not tls_roots:
        return grpc.insecure_channel(target, options)
    roots = Path(tls_roots).read_bytes() if tls_roots else None
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), options)


class Connection:
    """The runtime calls the public methods, from any thread."""

    def __init__(self, address: str, token: str, tls_roots: str, timeout: str) -> None:
        self._address = address
        self._process = os.getpid()
        # A tensor may be freed inside any other call, so this is a queue whose `put` takes no lock.
        self._commands: queue.SimpleQueue[tuple[bytes, bytes] | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._reading = threading.Lock()
        self._read_numbers = itertools.count()
        self._bytes_ahead = 0
        self._failure: FelloeError | None = None

        channel = _open_channel(address, tls_roots, float(timeout))
        session: Any = channel.stream_stream(f"/{_wire.SERVICE}/{_wire.METHOD}")
        call = session(self._batches(), metadata=[("authorization", f"Bearer {token}")])
        threading.Thread(
            target=self._receive, args=(channel, call), name="felloe client", daemon=True
        ).start()
        try:
            greeting, _ = self._next_reply(float(timeout))
            self.devices = [(name.encode(), int(memory_bytes)) for name, memory_bytes in greeting["devices"]]
        except BaseException:
            call.cancel()
            self.close()
            raise

    def upload(self, tensor: int, device: int, dtype: int, shape: list[int], elements: memoryview) -> None:
        for start in range(0, len(elements), CHUNK_BYTES):
            piece = bytes(elements[start : start + CHUNK_BYTES])
            self._send(["append", tensor, len(piece)], piece)
        self._send(["create", tensor, device, dtype, shape])

    def execute(self, tensor: int, device: int, op: str, inputs: list[int], attributes: list[int]) -> None:
        self._send(["execute", tensor, device, op, inputs, attributes])

    def download(self, tensor: int | None, elements: memoryview) -> None:
        """With no room for elements it only waits. With no tensor, it waits for all that came before."""
        self._check()
        with self._reading:
            number, done = next(self._read_numbers), 0
            self._bytes_ahead = 0
            self._commands.put((_wire.encode(["read", tensor, number, len(elements) > 0]), b""))
            while True:
                reply, piece = self._next_reply()
                # Others answer a read that was interrupted.
                if reply["read"] != number:
                    continue
                if "code" in reply:
                    raise error_for(reply["code"], f"on the worker at {self._address}: {reply['message']}")
                if len(piece) != min(CHUNK_BYTES, len(elements) - done):
                    raise DataLossError(f"the worker at {self._address} sent a tensor of the wrong size")
                elements[done : done + len(piece)] = piece
                done += len(piece)
                if done == len(elements):
                    return

    def release(self, tensor: int) -> None:
        if self._failure is None:
            self._commands.put((b'["release",%d]' % tensor, b""))

    def close(self) -> None:
        self._commands.put(None)

    def _check(self) -> None:
        if os.getpid() != self._process:
            raise UnavailableError(f"a forked child cannot use its parent's connection to {self._address}")
        if self._failure:
            raise error_for(self._failure.code, str(self._failure))

    def _send(self, command: list[Any], payload: bytes = b"") -> None:
        self._check()
        header = _wire.encode(command)
        if len(header) > CHUNK_BYTES:
            raise ResourceExhaustedError(
                f"{command[3]}: too many inputs for one message to a worker; use several ops"
            )
        self._commands.put((header, payload))
        self._bytes_ahead += _BYTES_FOR_A_COMMAND + len(header) + len(payload)
        if self._bytes_ahead > _MAX_BYTES_AHEAD:
            self.download(None, memoryview(bytearray()))

    def _batches(self) -> Iterator[bytes]:
        """Runs on a thread of gRPC's. Each message takes whatever has been queued, as far as it has room."""
        while command := self._commands.get():
            headers, payloads, size = [], [], 0
            while command:
                headers.append(command[0])
                payloads.append(command[1])
                size += len(command[0]) + len(command[1]) + 1
                if size > MAX_MESSAGE_BYTES // 2 or self._commands.empty():
                    break
                command = self._commands.get()
            if not command:
                return
            yield _wire.pack(b"[" + b",".join(headers) + b"]", b"".join(payloads))

    def _receive(self, channel: grpc.Channel, call: Any) -> None:
        with contextlib.suppress(grpc.RpcError):
            for message in call:
                self._replies.put(message)
        code, why = call.code(), call.details() or "it closed the connection"
        if code == grpc.StatusCode.UNAUTHENTICATED:
            self._failure = UnauthenticatedError(f"the worker at {self._address} refused the token")
        else:
            self._failure = UnavailableError(f"the worker at {self._address} cannot be reached: {why}")
        self._replies.put(None)
        self.close()
        channel.close()

    def _next_reply(self, timeout: float | None = None) -> tuple[Any, memoryview]:
        try:
            message = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise UnavailableError(f"the worker at {self._address} did not answer in {timeout} s") from None
        if message is None:
            self._replies.put(None)  # For the next reader.
            self._check()
        return _wire.unpack(message or b"")


_transport.register(Connection)
