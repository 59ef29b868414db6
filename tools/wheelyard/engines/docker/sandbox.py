"""A sandbox that is one container. It idles, and each command is executed in it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import docker
from docker.utils.socket import STDERR, frames_iter

from wheelyard.base.logs import StepLog
from wheelyard.engines.docker.client import engine_errors
from wheelyard.engines.docker.containers import Containers, bind
from wheelyard.engines.local import LocalFolder, empty_folder
from wheelyard.engines.protocol import Command, Exit, SandboxSpec
from wheelyard.engines.volumes import Volume
from wheelyard.gpu.devices import Gpu, amd_device_nodes, visible_variables
from wheelyard.inside.wheelyard_steps.jobs import FIXED_WORK

# As process 1 it inherits every orphan, and ignoring SIGCHLD makes the kernel reap them.
_IDLE = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.pause()"
# `kill -1` reaches every process of the container but this shell and process 1.
_RUN_AND_TIDY = '"$@"; code=$?; kill -9 -1 2>/dev/null; rm -rf /dev/shm/*; exit $code'
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
_POLL_SECONDS = 0.01


def device_options(gpus: Sequence[Gpu]) -> dict[str, Any]:
    """The part of a container's host config that passes GPUs to it."""
    if not gpus:
        return {}
    if gpus[0].vendor == "cuda":
        request = docker.types.DeviceRequest(device_ids=[gpu.uuid for gpu in gpus], capabilities=[["gpu"]])
        return {"device_requests": [request]}
    paths, groups = amd_device_nodes()
    return {"devices": paths, "group_add": groups}


class DockerSandbox(LocalFolder):
    folder = FIXED_WORK

    def __init__(
        self, spec: SandboxSpec, scratch: Path, client: docker.APIClient, containers: Containers, user: str
    ) -> None:
        super().__init__(scratch)
        self._spec = spec
        self._client = client
        self._containers = containers
        self._user = user
        self._container: str | None = None
        self._lifetime = contextlib.ExitStack()
        self.has_network = spec.network
        # Of NVIDIA's devices only those that are granted reach the container, where they are numbered afresh.
        self._env = visible_variables([gpu for gpu in spec.gpus if gpu.vendor != "cuda"])
        # The rest of a reusable container is read-only, and these are emptied with the working folder.
        self._temporary: dict[str, Path] = {}
        if spec.reusable:
            for number, target in enumerate(_TEMPORARY_FOLDERS):
                self._temporary[target] = self._root / f"tmp{number}"
                self._temporary[target].mkdir()

    def locate(self, volume: Volume) -> str:
        return f"/wheelyard/{volume.name}"

    @engine_errors()
    def run(self, command: Command, log: StepLog) -> Exit:
        container = self._running_container()
        execution = self._create_execution(container, command)
        output = self._client.exec_start(execution, stream=True)
        timed_out = self._containers.copy_output(container, output, log, command.timeout)
        code = self._exit_code(execution)
        return Exit(
            code, timed_out, out_of_memory=code != 0 and self._containers.ran_out_of_memory(container)
        )

    @engine_errors()
    def interact(self, command: Command) -> int:
        on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
        execution = self._create_execution(self._running_container(), command, stdin=True, tty=on_terminal)
        stream: Any = self._client.exec_start(execution, tty=on_terminal, socket=True)
        with contextlib.ExitStack() as stack:
            if on_terminal:
                stack.enter_context(self._raw_terminal(execution))
            connection = getattr(stream, "_sock", stream)  # the SDK wraps a plain socket, and no other kind
            threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
            for kind, data in frames_iter(stream, on_terminal):
                output = sys.stderr if kind == STDERR else sys.stdout
                output.buffer.write(data)
                output.flush()
        return self._exit_code(execution)

    def clear(self) -> None:
        super().clear()
        for folder in self._temporary.values():
            empty_folder(folder)

    def close(self) -> None:
        self._lifetime.close()
        super().close()

    def _running_container(self) -> str:
        """The container starts with the first command, and again if it has ended since the last."""
        self._containers.stop_if_closed()
        if self._container and self._is_running(self._container):
            return self._container
        self._lifetime.close()
        spec = self._spec
        mounts = [bind(self._work, self.folder, writable=True)]
        mounts += [bind(folder, target, writable=True) for target, folder in self._temporary.items()]
        for volume in spec.volumes:
            volume.create()
            mounts.append(bind(volume.folder, self.locate(volume), writable=volume.writable))
        created = self._containers.created(
            spec.image.tag,
            [spec.image.python, "-I", "-S", "-c", _IDLE],
            network=spec.network,
            user=self._user,
            mounts=mounts,
            read_only=spec.reusable,
            shm_size="2g",
            **device_options(spec.gpus),
        )
        self._container = self._lifetime.enter_context(created)
        self._client.start(self._container)
        return self._container

    def _is_running(self, container: str) -> bool:
        try:
            return bool(self._client.inspect_container(container)["State"]["Running"])
        except docker.errors.NotFound:
            return False

    def _create_execution(self, container: str, command: Command, **streams: Any) -> str:
        argv = ["sh", "-c", _RUN_AND_TIDY, "sh", *command.argv]
        env = {**self._env, **command.env}
        return str(
            self._client.exec_create(container, argv, environment=env, workdir=self.folder, **streams)["Id"]
        )

    def _exit_code(self, execution: str) -> int:
        while (state := self._client.exec_inspect(execution))["Running"]:  # its output can end first
            self._containers.stop_if_closed()
            time.sleep(_POLL_SECONDS)
        return int(state["ExitCode"])

    @contextlib.contextmanager
    def _raw_terminal(self, execution: str) -> Iterator[None]:
        def resize(*_: object) -> None:
            size = os.get_terminal_size()
            with contextlib.suppress(OSError):
                self._client.exec_resize(execution, size.lines, size.columns)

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
