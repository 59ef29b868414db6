from __future__ import annotations

from wheelyard.errors import UsageError
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.logs import StepLog
from wheelyard.run.steps.check import has_tests
from wheelyard.toolchains.definitions import ImageRecipe


def needed_images(state: TargetRun) -> dict[str, ImageRecipe]:
    request, target = state.run.request, state.target
    recipes = {} if request.wheels_from else {"toolchain": target.build_image}
    if request.last_step == "image" or (request.last_step == "test" and has_tests(state)):
        recipes["test"] = target.test_image
    return recipes


def obstacle(state: TargetRun) -> str | None:
    return next(filter(None, map(state.run.engine.obstacle, needed_images(state).values())), None)


def prepare_images(state: TargetRun, log: StepLog) -> Done:
    images = {kind: state.image(recipe, log) for kind, recipe in needed_images(state).items()}
    state.result.images |= {kind: image.tag for kind, image in images.items()}
    if state.run.request.push:
        if not (registry := state.settings.registry):
            raise UsageError("--push needs a registry", "Set `registry`, or WHEELYARD_REGISTRY.")
        for image in images.values():
            state.run.engine.push(image, registry, log)
    made = [image.tag for image in images.values() if image.made]
    return Done("passed", f"made {', '.join(made)}") if made else Done("cached")
