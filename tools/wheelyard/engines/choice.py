"""Chooses the engine of a run, and says which images an engine cannot provide."""

from __future__ import annotations

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.platforms import host_platform
from wheelyard.engines.docker.engine import DockerEngine
from wheelyard.engines.host import HostEngine
from wheelyard.engines.protocol import Capabilities, Engine, EngineOptions
from wheelyard.toolchains.definitions import ImageRecipe

# By the name that settings and reports use.
CAPABILITIES = {engine.name: engine.capabilities for engine in (DockerEngine, HostEngine)}


def open_engine(setting: str, options: EngineOptions) -> Engine:
    """`auto` is Docker if it answers, and otherwise the host."""
    if setting == DockerEngine.name:
        return DockerEngine(options)
    why = "as asked"
    if setting == "auto":
        try:
            return DockerEngine(options)
        except UnusableEnvironment as error:
            why = f"since {error.cause}"
    options.notify(
        f"Using the host engine, {why}: the same locked toolchains, in folders and not containers."
    )
    return HostEngine(options)


def find_obstacle(capabilities: Capabilities, recipe: ImageRecipe) -> str | None:
    """Why an engine with these capabilities cannot provide the image, if it cannot."""
    if recipe.local_toolkit and not capabilities.local_toolkits:
        return "it uses a toolkit on this machine, which needs --engine host"
    if capabilities.container_images:
        return None
    if recipe.platform != host_platform():
        return f"it is for {recipe.platform}, which on this machine needs Docker"
    if recipe.base:
        return f"it needs the image {recipe.base}, and so Docker"
    if packages := [name for layer in recipe.layers for name in layer.system]:
        return f"it needs system packages ({', '.join(packages)}), and so Docker"
    return None
