"""The worker that `python -m felloe serve` runs: it holds its clients' tensors, and runs their ops."""

from __future__ import annotations

import hmac
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from felloe import _wire
from felloe._core import Context, Tensor, from_bytes, op_table
from felloe._info import Device, devices
from felloe._wire import CHUNK_BYTES, grpc
from felloe.errors import Code, FelloeError, InvalidArgumentError, UnavailableError, code_for, error_for

MAX_CLIENTS = 64
_OPS = op_table()


@dataclass(frozen=True)
class Settings:
    address: str
    token: str = field(repr=False)
    certificate: Path | None = None
    private_key: Path | None = None
    cpu_devices: int = 1
    # A client that answers no ping for this many seconds has been lost.
    client_timeout: float = 60


@dataclass(frozen=True)
class _Failure:
    """Stands for a tensor that could not be made. An exception would keep the op's inputs alive."""

    code: Code
    message: str


class _Session:
    """One client's tensors, which no other client can name."""

    def __init__(self, places: list[Device]) -> None:
        self.devices = places
        self.tensors: dict[int, Tensor | _Failure] = {}
        self.uploads: dict[int, bytearray] = {}

    def handle(self, message: bytes) -> Iterator[bytes]:
        commands, payload = _wire.unpack(message)
        for verb, number, *arguments in commands:
            if verb == "read":
                yield from self._read(number, *arguments)
            elif verb == "append":
                (size,) = arguments
                self.uploads.setdefault(number, bytearray()).extend(payload[:size])
                payload = payload[size:]
            elif verb == "release":
                self.tensors.pop(number, None)
                self.uploads.pop(number, None)
            elif verb in ("create", "execute"):
                try:
                    self.tensors[number] = (self._create if verb == "create" else self._execute)(
                        number, *arguments
                    )
                except FelloeError as error:
                    self.tensors[number] = _Failure(code_for(error), str(error))
            else:
                raise ValueError(f"there is no command {verb!r}")

    def _create(self, number: int, device: int, dtype: int, shape: list[int]) -> Tensor:
        return from_bytes(self.uploads.pop(number, b""), dtype, shape, self.devices[device])

    def _execute(self, number: int, device: int, op: str, inputs: list[int], attributes: list[int]) -> Tensor:
        operands = [self._tensor(each) for each in inputs]
        if op == "to_device":
            return operands[0].to(self.devices[device])
        if op not in _OPS:
            raise error_for(Code.UNIMPLEMENTED, f"there is no op named {op!r}; upgrade the worker's felloe")
        return _OPS[op].apply(operands, attributes)

    def _tensor(self, number: int) -> Tensor:
        found = self.tensors[number]
        if isinstance(found, _Failure):
            raise error_for(found.code, found.message)
        return found

    def _read(self, number: int | None, read: int, wants_elements: bool) -> Iterator[bytes]:
        elements = bytearray()
        try:
            if number is not None:
                tensor = self._tensor(number).wait()
                elements = tensor._elements() if wants_elements else elements
        except (FelloeError, MemoryError) as error:
            yield _wire.pack(
                _wire.encode(
                    {"read": read, "code": code_for(error), "message": str(error) or "out of memory"}
                )
            )
            return
        for start in range(0, max(len(elements), 1), CHUNK_BYTES):
            yield _wire.pack(_wire.encode({"read": read}), memoryview(elements)[start : start + CHUNK_BYTES])


class Worker:
    """Listens from when it is made. `address` has the port that it got."""

    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self._authorization = f"Bearer {settings.token}".encode()
        self._context = Context(cpu_devices=settings.cpu_devices)
        handler = grpc.method_handlers_generic_handler(
            _wire.SERVICE, {_wire.METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        )
        # Without the last option, a second worker would silently share the port.
        options = [*_wire.channel_options(settings.client_timeout), ("grpc.so_reuseport", 0)]
        self._server = grpc.server(
            ThreadPoolExecutor(MAX_CLIENTS), [handler], options=options, maximum_concurrent_rpcs=MAX_CLIENTS
        )
        try:
            if settings.certificate and settings.private_key:
                identity = (settings.private_key.read_bytes(), settings.certificate.read_bytes())
                port = self._server.add_secure_port(settings.address, grpc.ssl_server_credentials([identity]))
            else:
                port = self._server.add_insecure_port(settings.address)
        except RuntimeError:
            raise UnavailableError(
                f"cannot listen on {settings.address}: the port may be in use, "
                "the address not this machine's, or the certificate and key not a pair in PEM"
            ) from None
        self.address = f"{settings.address.rpartition(':')[0]}:{port}"
        self._server.start()

    def stop(self) -> None:
        self._server.stop(None).wait()

    def _serve(self, messages: Iterator[bytes], call: Any) -> Iterator[bytes]:
        given = dict(call.invocation_metadata()).get("authorization", "")
        if not hmac.compare_digest(given.encode(), self._authorization):
            call.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is wrong")
        with self._context:
            session = _Session(devices())
            try:
                described = [
                    (device.rpartition("device:")[2], device.memory_bytes) for device in session.devices
                ]
                yield _wire.pack(_wire.encode({"devices": described}))
                for message in messages:
                    yield from session.handle(message)
            except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
                call.abort(grpc.StatusCode.INVALID_ARGUMENT, f"a message is malformed: {error!r:.200}")
            finally:
                session.tensors.clear()
                session.uploads.clear()


def _check(settings: Settings) -> None:
    host, _, port = settings.address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InvalidArgumentError(f"the address must be HOST:PORT, not {settings.address!r}")
    if not _wire.is_token(settings.token):
        raise InvalidArgumentError(
            f"a worker needs a token of 16 to 1024 visible ASCII characters: set {_wire.TOKEN_VARIABLE}, "
            "or give --token-file. `python -c 'import secrets; print(secrets.token_hex())'` makes one"
        )
    if bool(settings.certificate) != bool(settings.private_key):
        raise InvalidArgumentError("TLS needs both --tls-certificate and --tls-key")
    if not settings.certificate and not _wire.is_loopback(settings.address):
        raise InvalidArgumentError(
            f"{settings.address} is not a loopback address, so it needs --tls-certificate and --tls-key"
        )
    if not 1 <= settings.client_timeout <= 86400:
        raise InvalidArgumentError(
            f"the timeout must be from 1 second to a day, not {settings.client_timeout}"
        )
