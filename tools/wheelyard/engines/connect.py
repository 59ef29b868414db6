"""Reaching the Docker engine that the user's own `docker` command would reach."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from wheelyard.errors import UnusableEnvironment

if TYPE_CHECKING:
    import docker

_ANSWER_SECONDS = 10


def connect_docker() -> docker.APIClient:
    """A client that has had an answer. It has no time limit, since an engine is silent while it works."""
    import docker
    from docker.context import ContextAPI
    from docker.context.config import get_current_context_name
    from docker.utils import kwargs_from_env

    address = "its default socket"
    try:
        arguments: dict[str, Any] = dict(kwargs_from_env())
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if "base_url" not in arguments and name != "default":
            context = ContextAPI.get_context(name)
            if context is None:
                raise UnusableEnvironment(
                    f"there is no Docker context `{name}`", "`docker context ls` lists those that exist."
                )
            arguments = {"base_url": context.Host, "tls": context.TLSConfig or False}
        address = arguments.get("base_url") or address
        client = docker.APIClient(
            **arguments,
            version="auto",
            timeout=_ANSWER_SECONDS,
            max_pool_size=64,
            use_ssh_client=address.startswith("ssh:"),
        )
    except (docker.errors.DockerException, OSError, ValueError) as error:
        denied = "Permission denied" in str(error)
        raise UnusableEnvironment(
            f"no Docker engine answers at {address}" + (": permission denied" if denied else ""),
            ("Join the `docker` group" if denied else "Start Docker or set DOCKER_HOST")
            + ", or build without containers: --engine host.",
        ) from error
    client.timeout = None  # type: ignore[assignment]
    client.trust_env = False  # the host's proxy is for downloads, not for the engine
    return client
