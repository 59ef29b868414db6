"""What happens to one target, from top to bottom.

`TargetInputs` works out what each step is given. The executor runs it, or finds its result in the store, and
keeps the account from which the target gets its verdict. A step that fails ends the pipeline.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from wheelyard.base.errors import WheelyardError
from wheelyard.run.adopt import adopt_wheel
from wheelyard.run.executor import Executor
from wheelyard.run.inputs import TargetInputs
from wheelyard.run.steps.audit import AUDIT
from wheelyard.run.steps.build import SDIST, WHEEL, BackendNeedsMore
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.repair import REPAIR
from wheelyard.run.steps.step import Inputs, Result, Step
from wheelyard.run.steps.test import TEST

_MOST_ROUNDS = 4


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
            adopted = adopt_wheel(request.wheels_from, inputs.target.id, executor)
        wheel, project_name, build_requirements = adopted.wheel, adopted.name, adopted.build_requirements
    else:
        toolchain = images["toolchain"]
        with executor.step("sdist"):
            sdist = _build(SDIST, functools.partial(inputs.sdist, toolchain), inputs, executor)
        with turn, executor.step("wheel"):
            built = _build(WHEEL, functools.partial(inputs.wheel, toolchain, sdist), inputs, executor)
        with executor.step("repair"):
            tools = executor.resolve(inputs.repair_requirements(toolchain))
            wheel = executor.run(REPAIR, inputs.repair(toolchain, tools, sdist, built)).file
        with executor.step("audit"):
            executor.run(AUDIT, inputs.audit(sdist, wheel))
        project_name, build_requirements = sdist.name, built.build_requirements

    if request.last_step == "test":
        with executor.step("test"):
            if not inputs.has_tests:
                executor.skip("the project has no tests")
                return
            suite = inputs.suite(images["test"], wheel)
            environment = executor.resolve(suite.requirements(project_name, build_requirements))
            executor.run(TEST, suite.inputs(environment))


def _build(
    step: Step[Inputs, Result],
    make_inputs: Callable[[Environment, list[str]], Inputs],
    inputs: TargetInputs,
    executor: Executor,
) -> Result:
    """Run the sdist or wheel step, and again if the backend asks for requirements that it was not given.

    What it asked for is left as a hint, so that the next run starts with the right environment.
    """
    subject = inputs.backend_subject(step.name)
    installed = executor.hint(subject)
    asked_for: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        environment = executor.resolve(inputs.build_requirements(executor.images["toolchain"], installed))
        if asked_for:  # only now that it is known to resolve
            executor.leave_hint(subject, installed)
        try:
            return executor.run(step, make_inputs(environment, installed))
        except BackendNeedsMore as more:
            asked_for.update(more.requirements)
        installed = sorted(asked_for)
        executor.log.line(f"the backend also asks for {', '.join(installed)}")
    raise WheelyardError(
        "the build backend asks for more requirements each time", "List them in `build.requires`."
    )
