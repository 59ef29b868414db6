"""Work through the SDK: every command gets a new container, and works in folders mounted from the cache."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import docker

from wheelyard.engines import gpus
from wheelyard.engines.containers import Containers, bind, engine_errors
from wheelyard.engines.images import Images
from wheelyard.engines.options import EngineOptions
from wheelyard.engines.protocol import Command, Exit, Image, Output
from wheelyard.run.logs import StepLog
from wheelyard.toolchains.lockbook import LockedImage


def device_options(devices: Sequence[gpus.Gpu]) -> dict[str, Any]:
    if not devices:
        return {}
    if devices[0].vendor == "cuda":
        request = docker.types.DeviceRequest(device_ids=[gpu.uuid for gpu in devices], capabilities=[["gpu"]])
        return {"device_requests": [request]}
    paths, groups = gpus.amd_device_nodes()
    return {"devices": paths, "group_add": groups}


class DockerWorker:
    def __init__(self, client: docker.APIClient, options: EngineOptions) -> None:
        self._client = client
        self._containers = Containers(client)
        self._images = Images(self._containers, options)
        with engine_errors():
            self._containers.remove_abandoned()

    def prepare(self, image: LockedImage, log: StepLog) -> Image:
        with engine_errors():
            return self._images.prepare(image, log)

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        with engine_errors():
            self._images.push(image.tag, registry, log)

    def run(self, command: Command, log: Output) -> Exit:
        with engine_errors(), self._container(command) as container:
            return self._containers.follow(container, log, command.timeout, command.begun)

    def interact(self, command: Command) -> int:
        from wheelyard.engines.terminal import attach_terminal

        tty = sys.stdin.isatty() and sys.stdout.isatty()
        with engine_errors(), self._container(command, stdin_open=True, tty=tty) as container:
            attach_terminal(self._client, container, tty=tty)
            return int(self._client.wait(container)["StatusCode"])

    def close(self) -> None:
        self._containers.close()

    @functools.cached_property
    def _user(self) -> str:
        """The caller, so that all that a container writes is theirs. A rootless engine calls them root."""
        rootless = any("rootless" in option for option in self._client.info().get("SecurityOptions") or ())
        return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    @contextlib.contextmanager
    def _container(self, command: Command, **config: Any) -> Iterator[str]:
        host = {
            # The host's own network, so that a proxy or a mirror on its loopback can be reached.
            "network_mode": "host" if command.network else "none",
            "mounts": [bind(mount) for mount in command.mounts],
            "shm_size": "2g",
            **device_options(command.gpus),
        }
        config |= {"environment": dict(command.env), "working_dir": command.folder, "user": self._user}
        with self._containers.created(command.image.tag, list(command.argv), host, **config) as container:
            yield container
