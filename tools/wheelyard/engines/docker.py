"""The Docker engine.

Importing the SDK costs more than all the rest of a run that has nothing to do. So a local engine is first
asked, over its socket, whether the images are there; the SDK is loaded for any other answer and for all work.
"""

from __future__ import annotations

import json
import os
import socket
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelyard.engines.connect import connect_docker
from wheelyard.engines.protocol import Command, Exit, Image, Mount, Output
from wheelyard.engines.tags import tag_image
from wheelyard.run import owner
from wheelyard.run.logs import StepLog
from wheelyard.toolchains.definitions import ImageRecipe
from wheelyard.toolchains.lockbook import LockedImage

if TYPE_CHECKING:
    from wheelyard.engines.options import EngineOptions
    from wheelyard.engines.worker import DockerWorker

_RUNS_CONTAINERS = "/containers/json?all=1&filters=%7B%22name%22%3A%5B%22wheelyard-%22%5D%7D"


def _plain_socket() -> str | None:
    """The engine's socket, where that is known without reading a context."""
    if host := os.environ.get("DOCKER_HOST"):
        return host.removeprefix("unix://") if host.startswith("unix:///") else None
    config = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    in_context = os.environ.get("DOCKER_CONTEXT") or (
        config.is_file() and b"currentContext" in config.read_bytes()
    )
    return None if in_context else "/var/run/docker.sock"


def _ask(path: str) -> Any:
    """The engine's answer, or None for any kind of no."""
    try:
        if not (address := _plain_socket()):
            return None
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(2)
            connection.connect(address)
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
            head, _, body = b"".join(iter(lambda: connection.recv(65536), b"")).partition(b"\r\n\r\n")
        return json.loads(body) if head.split()[1:2] == [b"200"] else None
    except (OSError, ValueError):
        return None


class DockerEngine:
    name = "docker"

    def __init__(self, options: EngineOptions) -> None:
        """Raises UnusableEnvironment if no engine answers."""
        self._options = options
        self._worker: DockerWorker | None = None
        self._connecting = threading.Lock()
        self._closed = False
        containers = _ask(_RUNS_CONTAINERS)
        if containers is None or any(
            owner.is_abandoned(n[1:]) for each in containers for n in each["Names"] or ()
        ):
            self._connected()

    def _connected(self) -> DockerWorker:
        with self._connecting:
            if self._worker is None:
                client = connect_docker()
                from wheelyard.engines.worker import DockerWorker

                self._worker = DockerWorker(client, self._options)
        if self._closed:
            self._worker.close()
        return self._worker

    def obstacle(self, recipe: ImageRecipe) -> str | None:
        if recipe.local_toolkit:
            return "it uses a toolkit on this machine, which needs --engine host"
        return None

    def prepare(self, image: LockedImage, log: StepLog) -> Image:
        base = _ask(f"/images/{image.recipe.base}/json") if image.recipe.base else {"Id": None}
        if base and _ask(f"/images/{(found := tag_image(image, base['Id']).image).tag}/json"):
            return found
        return self._connected().prepare(image, log)

    def push(self, image: Image, registry: str, log: StepLog) -> None:
        self._connected().push(image, registry, log)

    def locate(self, mount: Mount) -> str:
        return mount.inside

    def run(self, command: Command, log: Output) -> Exit:
        return self._connected().run(command, log)

    def interact(self, command: Command) -> int:
        return self._connected().interact(command)

    def close(self) -> None:
        self._closed = True
        if self._worker:
            self._worker.close()
