"""What happens to one target, from top to bottom.

`TargetInputs` works out what each step is given. The executor runs it, or finds its result in the store, and
keeps the account from which the target gets its verdict. A step that fails ends the pipeline.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import TypeVar

import msgspec

from wheelyard.base.errors import WheelyardError
from wheelyard.base.text import abridged
from wheelyard.engines.protocol import Image
from wheelyard.results.evidence import ImportFacts
from wheelyard.results.job import SuiteJob
from wheelyard.results.timings import Timings
from wheelyard.run.adopt import adopt_wheel
from wheelyard.run.executor import Executor
from wheelyard.run.inputs import TargetInputs
from wheelyard.run.session import Request
from wheelyard.run.steps.audit import AUDIT
from wheelyard.run.steps.build import REQUIRES, SDIST, WHEEL, BuildInputs
from wheelyard.run.steps.draft import DRAFT, PATCH, PatchInputs, describe_draft
from wheelyard.run.steps.environment import Environment
from wheelyard.run.steps.imports import IMPORTS
from wheelyard.run.steps.provisions import BuildNeeds, Provisions
from wheelyard.run.steps.repair import REPAIR
from wheelyard.run.steps.step import Result, Step
from wheelyard.run.steps.test import TEST, TestInputs, join_shards
from wheelyard.run.suite_inputs import SuiteInputs, Wheel

_MOST_ROUNDS = 6
_Build = TypeVar("_Build", bound=BuildInputs)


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
    elif request.draft:
        wheel = _draft_wheel(inputs, executor, turn)
    else:
        toolchain = images["toolchain"]
        with executor.step("sdist"):
            sdist, _ = _build(
                SDIST, inputs.native.sdist, images.get("sdist", toolchain), inputs.native, executor
            )
        with turn, executor.step("wheel"):
            built, used = _build(WHEEL, functools.partial(inputs.wheel, sdist), toolchain, inputs, executor)
            if executor.made_anew():  # a draft can start from it
                drafted = inputs.draft(toolchain, used.environment, used.provisions)
                executor.store_as(DRAFT, drafted, describe_draft(drafted, built, sdist))
        with executor.step("repair"):
            tools = executor.resolve(inputs.repair_requirements(toolchain))
            repaired = executor.run(REPAIR, inputs.repair(toolchain, tools, sdist, built))
        with executor.step("audit"):
            audit = executor.run(AUDIT, inputs.audit(sdist, repaired.file))
        wheel = Wheel(repaired.file, sdist.name, built.build_requirements, audit.archs)

    if request.last_step == "test":
        with executor.step("test"):
            _test(SuiteInputs(inputs, images["test"], wheel), executor, request)


def _draft_wheel(
    inputs: TargetInputs, executor: Executor, turn: contextlib.AbstractContextManager[None]
) -> Wheel:
    """With no sdist. Edited Python files go into the repaired wheel, whose audit they cannot change."""
    toolchain = executor.images["toolchain"]
    with turn, executor.step("wheel"):
        draft, used = _build(DRAFT, inputs.draft, toolchain, inputs, executor)
        executor.keep(draft.built)
    with executor.step("repair"):
        tools = executor.resolve(inputs.repair_requirements(toolchain))
        repaired = patched = executor.run(REPAIR, inputs.repair(toolchain, tools, draft, draft.built))
        if members := inputs.edited_members(used, draft):
            patched = executor.run(PATCH, PatchInputs(repaired=repaired, members=members))
            executor.account.set_status("passed", f"replaced {abridged(members, 3)}")
    with executor.step("audit"):
        audit = executor.run(AUDIT, inputs.audit(draft, repaired.file))
    return Wheel(patched.file, draft.name, draft.built.build_requirements, audit.archs)


def _test(suite: SuiteInputs, executor: Executor, request: Request) -> None:
    """The wheel is imported in the clean image, and again where the tests run if that takes a GPU driver."""
    imported = ImportFacts()
    if not (request.draft and suite.has_tests) or suite.is_gpu_variant:
        alone = executor.resolve(suite.own_requirements())
        imported = executor.run(IMPORTS, suite.imports(alone, executor.clean_place()))
    if not suite.has_tests:
        executor.skip("the project has no tests")
        return
    place = executor.test_place()
    if imported.needs_driver and place != executor.clean_place():
        imported = executor.run(IMPORTS, suite.imports(alone, place))
    executor.keep(suite.scope())
    shards = suite.tests(executor.resolve(suite.test_requirements()), imported, place)
    if request.shard.count > 1:
        shards = [_with_known_timings(shards[0], executor, request)]
    executor.run_shards(TEST, shards, join_shards)


def _with_known_timings(shard: TestInputs, executor: Executor, request: Request) -> TestInputs:
    """Timings change with every run. Whoever only looks for a stored shard asks with those that it had."""
    job = shard.runner
    if not isinstance(job, SuiteJob):
        return shard
    subject = TEST.key(dataclasses.replace(shard, runner=msgspec.structs.replace(job, timings={})))
    if not request.stored_only:
        executor.leave_hint(subject, [msgspec.json.encode(job.timings).decode()])
        return shard
    with contextlib.suppress(IndexError, msgspec.DecodeError):
        job = msgspec.structs.replace(
            job, timings=msgspec.json.decode(executor.hint(subject)[0], type=Timings)
        )
    return dataclasses.replace(shard, runner=job)


def _build(
    step: Step[_Build, Result],
    make_inputs: Callable[[Image, Environment, Provisions], _Build],
    toolchain: Image,
    inputs: TargetInputs,
    executor: Executor,
) -> tuple[Result, _Build]:
    """Run a step that calls the backend, and again if the build turns out to need what it was not given.

    What it needed is left as a hint, so that the next run starts with it.
    """

    def provide(given: Provisions) -> _Build:
        return make_inputs(toolchain, executor.resolve(inputs.build_requirements(toolchain, given)), given)

    subject = inputs.backend_subject("sdist" if step is SDIST else "wheel")
    hint = executor.hint(subject)
    given = Provisions.from_hint(hint)
    for round_number in range(_MOST_ROUNDS):
        try:
            if given.asks_backend:
                given = _with_requirements(given, provide, executor)
            if round_number:
                executor.log.line(f"building again, with {given}")
            if round_number or hint:
                executor.leave_hint(subject, given.as_hint())
            made = provide(given)
            return executor.run(step, made), made
        except BuildNeeds as needs:
            given = needs.provisions
    raise WheelyardError(
        "the build needs something else each time that it runs",
        "Make it repeatable; its log has each attempt.",
    )


def _with_requirements(
    given: Provisions, provide: Callable[[Provisions], BuildInputs], executor: Executor
) -> Provisions:
    """Ask the backend for its requirements as pip does: once, with only the declared ones installed."""
    given = dataclasses.replace(given, build_system=None, requirements=())
    declared = provide(given)
    answer = executor.obtain(REQUIRES, declared)
    if answer.build_system != declared.build_system:
        given = dataclasses.replace(given, build_system=answer.build_system)
        answer = executor.obtain(REQUIRES, provide(given))
    return dataclasses.replace(given, requirements=answer.requirements)
