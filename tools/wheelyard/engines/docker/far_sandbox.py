"""A sandbox on an engine that sees none of this machine's folders. The container's one process is the agent.

Its caches and its working folder share one volume there, so that an environment is put by hard links.
"""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import Any

import docker
from docker.utils.socket import STDOUT

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.engines.docker.client import EngineFacts, engine_errors
from wheelyard.engines.docker.containers import Containers
from wheelyard.engines.docker.devices import all_devices
from wheelyard.engines.docker.sandbox import SHARED_MEMORY, TEMPORARY_FOLDERS
from wheelyard.engines.docker.terminal import raw_socket, run_on_terminal
from wheelyard.engines.far import Channels, FarPlace, FarSandbox, SocketChannel, boot_command
from wheelyard.engines.protocol import Command, EngineOptions, SandboxSpec

_CACHE_FOLDER = "/wheelyard/cache"
_FRAME = struct.Struct(">BxxxI")  # of an attached stream: which stream, and how many bytes


def cache_volume() -> str:
    """One for each user, since its files belong to the user that the steps run as."""
    return f"wheelyard-cache-{os.getuid()}"


class _Attached(SocketChannel):
    def __init__(self, client: docker.APIClient, container: str) -> None:
        self._client = client
        self._container = container
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._stream = client.attach_socket(container, streams)  # the socket closes when this is dropped
        super().__init__(raw_socket(self._stream))
        self._errors = b""

    def receive(self) -> bytes:
        while header := self._read(_FRAME.size):
            stream, length = _FRAME.unpack(header)
            data = self._read(length)
            if stream != STDOUT:
                self._errors = (self._errors + data)[-1000:]
            elif length:
                return data
        return b""

    def why_lost(self) -> str:
        try:
            state = self._client.inspect_container(self._container)["State"]
        except docker.errors.NotFound:
            return "its container was removed"
        except OSError:
            return "the engine no longer answers"
        if state["OOMKilled"]:
            return "its container was killed for want of memory"
        if state["Running"]:
            return ""
        last_words = self._errors.decode(errors="replace").strip().rpartition("\n")[2]
        return f"its container ended with exit code {state['ExitCode']} {last_words}".strip()

    def _read(self, count: int) -> bytes:
        """Empty if the stream ends first."""
        data = b""
        while len(data) < count:
            if not (more := self._socket.recv(count - len(data))):
                return b""
            data += more
        return data


class FarContainer(FarSandbox):
    def __init__(
        self,
        spec: SandboxSpec,
        options: EngineOptions,
        client: docker.APIClient,
        facts: EngineFacts,
        containers: Containers,
        channels: Channels,
    ) -> None:
        self._client = client
        self._facts = facts
        self._containers = containers
        self._notify = options.notify
        place = FarPlace(
            route="docker",
            address=facts.address,
            name=facts.host,
            cache=_CACHE_FOLDER,
            user=(os.getuid(), os.getgid()),
            temporary=(*TEMPORARY_FOLDERS, "/dev/shm"),
            env=dict(spec.secrets),
        )
        super().__init__(spec, place, self._started, channels, options)

    @engine_errors()
    def interact(self, command: Command) -> int:
        env = {**self._place.env, **command.env}
        user = f"{os.getuid()}:{os.getgid()}"
        execution = run_on_terminal(
            self._client, self._container, command.argv, env, workdir=self.folder, user=user
        )
        return self._containers.exit_code_of(execution)

    @contextlib.contextmanager
    def _started(self) -> Iterator[_Attached]:
        """Only by starting a container can one tell whether a far engine has GPUs to give."""
        vendor = self._spec.vendor
        with contextlib.ExitStack() as stack:
            try:
                devices = all_devices(vendor, by_cdi=self._facts.takes_cdi) if vendor else {}
                channel = stack.enter_context(self._started_with(devices))
            except UnusableEnvironment as refusal:
                if vendor is None:
                    raise
                channel = stack.enter_context(self._started_with({}))
                self._notify(f"{self._facts.address} gives its containers no {vendor} GPU: {refusal.cause}.")
            yield channel

    @contextlib.contextmanager
    def _started_with(self, devices: dict[str, Any]) -> Iterator[_Attached]:
        spec = self._spec
        with (
            self._containers.created(
                spec.image.tag,
                boot_command(spec.image.python),
                network=spec.network,
                user="0",
                takes_input=True,
                mounts=[docker.types.Mount(_CACHE_FOLDER, cache_volume())],
                read_only=spec.reusable,
                tmpfs=dict.fromkeys(TEMPORARY_FOLDERS, "exec,mode=1777") if spec.reusable else None,
                shm_size=SHARED_MEMORY,
                **devices,
            ) as self._container,
            contextlib.closing(_Attached(self._client, self._container)) as channel,
        ):
            self._client.start(self._container)
            yield channel
