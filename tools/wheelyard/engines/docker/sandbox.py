"""A sandbox that is one container on this machine. It idles, and each command is executed in it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import docker

from wheelyard.base.logs import StepLog
from wheelyard.engines.docker.client import EngineFacts, engine_errors
from wheelyard.engines.docker.containers import Containers
from wheelyard.engines.docker.devices import chosen_devices
from wheelyard.engines.docker.terminal import run_on_terminal
from wheelyard.engines.local import LocalFolder, empty_folder
from wheelyard.engines.protocol import Command, Exit, SandboxSpec
from wheelyard.engines.volumes import Volume
from wheelyard.gpu.devices import visible_variables
from wheelyard.inside.wheelyard_steps.jobs import FIXED_WORK

# As process 1 it inherits every orphan, and ignoring SIGCHLD makes the kernel reap them.
_IDLE = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.pause()"
# `kill -1` reaches every process of the container but this shell and process 1.
_RUN_AND_TIDY = '"$@"; code=$?; kill -9 -1 2>/dev/null; rm -rf /dev/shm/*; exit $code'
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp")
SHARED_MEMORY = "2g"


def _bind(folder: Path, target: str, *, writable: bool) -> docker.types.Mount:
    return docker.types.Mount(target, str(folder), type="bind", read_only=not writable)


class DockerSandbox(LocalFolder):
    folder = FIXED_WORK

    def __init__(
        self,
        spec: SandboxSpec,
        scratch: Path,
        client: docker.APIClient,
        facts: EngineFacts,
        containers: Containers,
    ) -> None:
        super().__init__(scratch)
        self._spec = spec
        self._client = client
        self._containers = containers
        self._facts = facts
        self._container: str | None = None
        self._lifetime = contextlib.ExitStack()
        self.has_network = spec.network
        # Of NVIDIA's devices only those that are granted reach the container, where they are numbered afresh.
        self._env = visible_variables([gpu for gpu in spec.gpus if gpu.vendor != "cuda"]) | dict(spec.secrets)
        # The rest of a reusable container is read-only, and these are emptied with the working folder.
        self._temporary: dict[str, Path] = {}
        if spec.reusable:
            for number, target in enumerate(TEMPORARY_FOLDERS):
                self._temporary[target] = self._root / f"tmp{number}"
                self._temporary[target].mkdir()

    def locate(self, volume: Volume) -> str:
        return f"/wheelyard/{volume.name}"

    @engine_errors()
    def run(self, command: Command, log: StepLog) -> Exit:
        container, env = self._running_container(), {**self._env, **command.env}
        execution = self._client.exec_create(
            container, self._argv(command), environment=env, workdir=self.folder
        )["Id"]
        output = self._client.exec_start(execution, stream=True)
        timed_out = self._containers.copy_output(container, output, log, command.timeout)
        code = self._containers.exit_code_of(execution)
        return Exit(
            code, timed_out, out_of_memory=code != 0 and self._containers.ran_out_of_memory(container)
        )

    @engine_errors()
    def interact(self, command: Command) -> int:
        container, env = self._running_container(), {**self._env, **command.env}
        execution = run_on_terminal(self._client, container, self._argv(command), env, workdir=self.folder)
        return self._containers.exit_code_of(execution)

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
        mounts = [_bind(self._work, self.folder, writable=True)]
        mounts += [_bind(folder, target, writable=True) for target, folder in self._temporary.items()]
        for volume in spec.volumes:
            volume.create()
            mounts.append(_bind(volume.folder, self.locate(volume), writable=volume.writable))
        created = self._containers.created(
            spec.image.tag,
            [spec.image.python, "-I", "-S", "-c", _IDLE],
            network=spec.network,
            # The caller, so that all that it writes is theirs. A rootless engine calls them root.
            user="0:0" if self._facts.is_rootless else f"{os.getuid()}:{os.getgid()}",
            mounts=mounts,
            read_only=spec.reusable,
            shm_size=SHARED_MEMORY,
            **chosen_devices(spec.gpus, by_cdi=self._facts.takes_cdi),
        )
        self._container = self._lifetime.enter_context(created)
        self._client.start(self._container)
        return self._container

    def _is_running(self, container: str) -> bool:
        try:
            return bool(self._client.inspect_container(container)["State"]["Running"])
        except docker.errors.NotFound:
            return False

    def _argv(self, command: Command) -> list[str]:
        return ["sh", "-c", _RUN_AND_TIDY, "sh", *command.argv]
