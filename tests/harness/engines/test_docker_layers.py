"""Targets that make their images side by side."""

import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

from remote_machines import engine_options
from subjects import wait_until
from wheelyard.base.locks import RANK
from wheelyard.base.logs import Redactor, StepLog
from wheelyard.base.places import cache_folder
from wheelyard.base.platforms import LINUX_X86_64
from wheelyard.engines.docker.engine import DockerEngine
from wheelyard.engines.docker.layers import LayerBuilder
from wheelyard.toolchains.definitions import ImageLayer, ImageRecipe
from wheelyard.toolchains.lock_resolver import LockedImage


def test_the_first_target_does_not_wait_for_a_layer_that_a_later_one_has_no_slot_to_make(
    docker_client, tmp_path, monkeypatch
):
    shared, made, tags = uuid.uuid4().hex, [], []

    def add_nothing(builder, parent, layer, platform, log):
        made.append((RANK.get(), *layer.system))
        docker_client.api.tag(parent, *layer.tag.split(":"))
        tags.append(layer.tag)

    def make(rank, own):
        RANK.set(rank)
        layers = (ImageLayer(system=(shared,)), ImageLayer(system=(own,)))
        image = engine.identify(LockedImage(ImageRecipe("test", LINUX_X86_64, None, layers, {}), {}), log)
        engine.make(image, log)
        tags.append(image.tag)

    monkeypatch.setattr(LayerBuilder, "add_layer", add_nothing)
    options = engine_options(tmp_path, cache_folder())
    with (
        contextlib.closing(DockerEngine(options)) as engine,
        contextlib.closing(StepLog(tmp_path / "log", Redactor({}))) as log,
        ThreadPoolExecutor(2) as pool,
    ):
        rank = RANK.set(2)
        with engine.reserve(options.slots.count):
            RANK.reset(rank)
            later = pool.submit(make, 1, "later")
            wait_until(lambda: options.slots._waiting)
            pool.submit(make, 0, "first").result(timeout=120)
        later.result()
    for tag in tags:
        docker_client.api.remove_image(tag, noprune=True)
    assert made == [(0, shared), (0, "first"), (1, "later")]
