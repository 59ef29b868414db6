"""The images that wheelyard made on an engine, known by their names."""

from __future__ import annotations

import re
from collections.abc import Iterator

import docker

from wheelyard.engines.containers import engine_errors

_OURS = re.compile(r"wheelyard-(toolchain|test|layer|base):[0-9a-f]{20}(-unpacked)?")


def _tags(client: docker.APIClient) -> list[tuple[str, int]]:
    """Largest first, which puts each image ahead of the layers under it."""
    with engine_errors():
        found = [(tag, image["Size"]) for image in client.images() for tag in image["RepoTags"] or ()]
    return sorted((pair for pair in found if _OURS.fullmatch(pair[0])), key=lambda pair: -pair[1])


def list_images(client: docker.APIClient) -> list[tuple[str, int]]:
    return [(tag, size) for tag, size in _tags(client) if not tag.startswith("wheelyard-layer:")]


def remove_images(client: docker.APIClient) -> Iterator[str]:
    """Never by force: an image that a container uses, or that has a name of the user's too, stays."""
    for tag, _ in _tags(client):
        try:
            client.remove_image(tag)
        except docker.errors.APIError:
            yield f"Kept {tag}, which is in use"
        else:
            yield f"Removed {tag}"
