"""What happens to one target, from top to bottom.

`TargetInputs` works out what each step is given. The executor runs it, or finds its result in the store, and
keeps the account from which the target gets its verdict. A step that fails ends the pipeline.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from wheelyard.base.errors import WheelyardError
from wheelyard.engines.protocol import Image
from wheelyard.run.adopt import adopt_wheel
from wheelyard.run.executor import Executor
from wheelyard.run.inputs import TargetInputs
from wheelyard.run.steps.audit import AUDIT
from wheelyard.run.steps.build import SDIST, WHEEL, BuildNeeds, Provisions
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.imports import IMPORTS
from wheelyard.run.steps.repair import REPAIR
from wheelyard.run.steps.step import Inputs, Result, Step
from wheelyard.run.steps.test import TEST, join_shards
from wheelyard.run.suite_inputs import SuiteInputs, Wheel

_MOST_ROUNDS = 6


def run_pipeline(
    inputs: TargetInputs, executor: Executor, turn: contextlib.AbstractContextManager[None]
) -> None:
    """`turn` is entered for the wheel step, and may hold it back until another target has compiled."""
    request = inputs.request
    images = executor.identify_images(inputs.image_recipes())
    if request.last_step == "image":
        executor.make_images(push=request.push)
        return

    if request.wheels_from:
        with executor.step("wheel"):
            wheel = adopt_wheel(request.wheels_from, inputs.target.id, executor)
    else:
        toolchain = images["toolchain"]
        with executor.step("sdist"):
            sdist = _build(
                SDIST, inputs.native.sdist, images.get("sdist", toolchain), inputs.native, executor
            )
        with turn, executor.step("wheel"):
            built = _build(WHEEL, functools.partial(inputs.wheel, sdist), toolchain, inputs, executor)
        with executor.step("repair"):
            tools = executor.resolve(inputs.repair_requirements(toolchain))
            repaired = executor.run(REPAIR, inputs.repair(toolchain, tools, sdist, built))
        with executor.step("audit"):
            audit = executor.run(AUDIT, inputs.audit(sdist, repaired.file))
        wheel = Wheel(repaired.file, sdist.name, built.build_requirements, audit.archs)

    if request.last_step == "test":
        with executor.step("test"):
            _test(SuiteInputs(inputs, images["test"], wheel), executor)


def _test(suite: SuiteInputs, executor: Executor) -> None:
    """The wheel is imported in the clean image, and again where the tests run if that takes a GPU driver."""
    alone = executor.resolve(suite.own_requirements())
    imported = executor.run(IMPORTS, suite.imports(alone, executor.clean_place()))
    if not suite.has_tests:
        executor.skip("the project has no tests")
        return
    place = executor.test_place()
    if imported.needs_driver and place != executor.clean_place():
        imported = executor.run(IMPORTS, suite.imports(alone, place))
    executor.keep(suite.scope())
    executor.run_shards(
        TEST, suite.tests(executor.resolve(suite.test_requirements()), imported, place), join_shards
    )


def _build(
    step: Step[Inputs, Result],
    make_inputs: Callable[[Image, Environment, Provisions], Inputs],
    toolchain: Image,
    inputs: TargetInputs,
    executor: Executor,
) -> Result:
    """Run the sdist or wheel step, and again if the build turns out to need what it was not given.

    What it needed is left as a hint, so that the next run starts with it.
    """
    subject = inputs.backend_subject(step.name)
    given = Provisions.from_hint(executor.hint(subject))
    for round_number in range(_MOST_ROUNDS):
        environment = executor.resolve(inputs.build_requirements(toolchain, given))
        if round_number:  # only now that it is known to resolve
            executor.leave_hint(subject, given.as_hint())
        try:
            return executor.run(step, make_inputs(toolchain, environment, given))
        except BuildNeeds as needs:
            given = needs.provisions if round_number == 0 else needs.provisions.with_requirements_of(given)
        executor.log.line(f"building again, with {given}")
    raise WheelyardError(
        "the build backend asks for more requirements each time", "List them in `build.requires`."
    )
