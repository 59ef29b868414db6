"""An image's tag and its layers' tags: each a hash of its inputs, so variants share what they can."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from wheelyard.engines.protocol import Image
from wheelyard.files import sha256_json
from wheelyard.places import definitions_folder
from wheelyard.toolchains.debian import SUITE
from wheelyard.toolchains.definitions import ImageLayer, expand
from wheelyard.toolchains.lockbook import LockedImage

DEFAULT_BASE = f"debian:{SUITE}-slim"
PREFIXES = "/opt/wheelyard"
# conda-forge's bytecode does not match its sources' times, so every Python in every container would compile
# the standard library anew.
COMPILE_PYTHON = "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
_RECIPE_VERSION = 1  # of images.py's part in what a layer holds


@functools.cache
def definition(name: str) -> str:
    return (definitions_folder() / name).read_text()


@dataclass(frozen=True)
class TaggedLayer:
    key: str
    content: ImageLayer
    env: Mapping[str, str]

    @property
    def tag(self) -> str:
        return f"wheelyard-layer:{self.key}"


@dataclass(frozen=True)
class TaggedImage:
    image: Image
    base_key: str
    layers: list[TaggedLayer]


def _hash(*inputs: object) -> str:
    return sha256_json([_RECIPE_VERSION, *inputs])[:20]


def tag_image(locked: LockedImage, base_id: str | None) -> TaggedImage:
    """`base_id` is the engine's id of a named base: its tag can move, so its content is the input."""
    recipe = locked.recipe
    prefixes = {name: f"{PREFIXES}/{name}" for name in locked.prefixes}
    env = {name: expand(value, prefixes) for name, value in recipe.env.items()}
    keys = [base_id or _hash(DEFAULT_BASE, recipe.platform, definition("bootstrap.sh"))]
    layers = []
    for content in recipe.layers:
        own_env = env if content is recipe.layers[-1] else {}
        packages = {name: locked.locks[specs].digest for name, specs in content.conda.items()}
        method = definition("left-out.txt" if content.conda else "system-packages.sh")
        method += COMPILE_PYTHON if "python" in content.conda else ""
        keys.append(_hash(keys[-1], content.system, packages, method, own_env))
        layers.append(TaggedLayer(keys[-1], content, own_env))
    digests = {name: environment.digest for name, environment in locked.prefixes.items()}
    image = Image(f"wheelyard-{recipe.kind}:{keys[-1]}", prefixes, digests, foundation=keys[-2])
    return TaggedImage(image, keys[0], layers)
