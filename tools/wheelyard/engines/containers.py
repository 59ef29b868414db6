"""One run's containers: each is named after the run, and none outlives it."""

from __future__ import annotations

import contextlib
import itertools
import re
import threading
from collections.abc import Iterator
from typing import Any

import docker
import requests
import urllib3

from wheelyard.engines.protocol import Cancelled, Exit, Mount, Output
from wheelyard.engines.reaper import Reaper
from wheelyard.errors import UnusableEnvironment, disk_full
from wheelyard.run import owner


def _explain(error: docker.errors.APIError) -> UnusableEnvironment:
    text = str(error.explanation or error)
    if "no space left" in text.lower():
        return disk_full(" (Docker's data folder)")
    if missing := re.search(r"bind source path does not exist: (.*)", text):
        return UnusableEnvironment(
            f"the Docker engine does not share this machine's files ({missing[1]})",
            "Set WHEELYARD_CACHE_DIR to a folder that the engine sees at that path, or use --engine host.",
        )
    if "could not select device driver" in text:
        return UnusableEnvironment(
            "Docker cannot pass on this machine's NVIDIA GPUs",
            "Install the NVIDIA Container Toolkit, or hide the GPUs with CUDA_VISIBLE_DEVICES=.",
        )
    if isinstance(error, docker.errors.NotFound):
        return UnusableEnvironment(
            f"something was removed from the engine during the run: {text}", "Run again."
        )
    return UnusableEnvironment(f"the Docker engine refused: {text}", "Check the engine's log, and run again.")


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        raise _explain(error) from error
    except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError) as error:
        raise UnusableEnvironment(
            "the connection to the Docker engine was lost", "Check that it is running, and run again."
        ) from error


def bind(mount: Mount) -> docker.types.Mount:
    return docker.types.Mount(mount.inside, str(mount.host), type="bind", read_only=not mount.writable)


class Containers:
    def __init__(self, client: docker.APIClient) -> None:
        self.client = client
        self._reaper = Reaper()
        self._numbers = itertools.count(1)
        self._live: set[str] = set()
        self._closed = False

    def remove_abandoned(self) -> None:
        """Remove what a killed run on this machine left. Nothing else has such a name."""
        for container in self.client.containers(all=True, filters={"name": "wheelyard-"}):
            if any(owner.is_abandoned(name.lstrip("/")) for name in container["Names"] or ()):
                self._remove(container["Id"])

    @contextlib.contextmanager
    def created(self, image: str, argv: list[str], host: dict[str, Any], **config: Any) -> Iterator[str]:
        self._stop_if_closed()
        name = f"{owner.run_name()}-{next(self._numbers)}"
        host_config = self.client.create_host_config(
            log_config=docker.types.LogConfig(type="none"),  # output is read as it comes, and not stored
            security_opt=["label=disable"],  # SELinux would deny the mounts
            userns_mode="host",
            **host,
        )
        with self._reaper.watching("container", name):
            self._live.add(name)
            try:
                self.client.create_container(
                    image,
                    argv,
                    entrypoint=[""],
                    name=name,
                    host_config=host_config,
                    use_config_proxy=False,
                    **config,
                )
                self._stop_if_closed()
                yield name
            finally:
                self._live.discard(name)
                self._remove(name)
                self._stop_if_closed()

    def follow(
        self, name: str, log: Output, timeout: float | None = None, begun: threading.Event | None = None
    ) -> Exit:
        """Start a container and copy its output to the log until it ends."""
        expired, ended = threading.Event(), threading.Event()

        def expire() -> None:
            if begun:
                begun.wait()
            if not ended.wait(timeout):
                expired.set()
                with contextlib.suppress(OSError):
                    self.client.kill(name)

        output = self.client.attach(name, stdout=True, stderr=True, stream=True)
        try:
            self.client.start(name)
            if timeout:
                threading.Thread(target=expire, daemon=True).start()
            for block in output:
                log.write(block)
            code = self.client.wait(name)["StatusCode"]
        finally:
            ended.set()
            with contextlib.suppress(OSError, docker.errors.DockerException):
                output.close()
        killed_for_memory = code != 0 and self.client.inspect_container(name)["State"]["OOMKilled"]
        return Exit(code, expired.is_set(), killed_for_memory)

    def close(self) -> None:
        self._closed = True
        removals = [
            threading.Thread(target=self._remove, args=(name,), daemon=True) for name in list(self._live)
        ]
        for removal in removals:
            removal.start()
        self._reaper.close()
        for removal in removals:
            removal.join(2)

    def _remove(self, name: str) -> None:
        with contextlib.suppress(OSError):  # already gone, or left for the reaper and the next run
            self.client.remove_container(name, force=True, v=True)

    def _stop_if_closed(self) -> None:
        if self._closed:
            raise Cancelled
