"""Python environments, in two steps: requirements are resolved to pins, and the pins are installed.

Other steps' keys hold only the pins. The executor installs them when such a step turns out to have work.
"""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from wheelyard.base.errors import offline_error
from wheelyard.base.metadata import requirement_name
from wheelyard.engines.diagnosis import tells_of_no_network
from wheelyard.engines.protocol import Image
from wheelyard.engines.volumes import Volume
from wheelyard.inside.messages.jobs import InstallJob, InstallResult, ResolveJob, ResolveResult
from wheelyard.run.steps import code
from wheelyard.run.steps.sandbox import Answer, StepSandbox
from wheelyard.run.steps.step import KeptTree, Result, SandboxInputs, Step, unkeyed
from wheelyard.toolchains.definitions import ImageRecipe

# A resolution is made again after a day, since users get whatever the index has when they install.
RESOLUTION_SECONDS = 24 * 3600
# A release does not accept tests whose requirements were resolved longer ago than this when they ran.
RELEASE_RESOLUTION_SECONDS = 3600
_WITH_PYTORCH = re.compile(r"torch|(pytorch-)?triton.*|nvidia-.*")


@dataclass(frozen=True)
class Index:
    """A package index that is searched ahead of the usual one."""

    url: str

    @property
    def fingerprint(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.url)  # without its credentials


@dataclass(frozen=True, kw_only=True)
class _UvInputs(SandboxInputs):
    # Variants share their environments, so of the image only its Python and the system under it count.
    image: Image = unkeyed()
    interpreter: tuple[str, ...]
    foreign_machine: str | None  # that it is for, if not the image's own
    other_python: str | None = None  # the version that it is for, if not the image's own
    index: Index | None
    uv_cache: Volume = unkeyed()
    purpose: str = unkeyed()  # such as "build" or "test", for messages
    refresh: bool = unkeyed()
    offline: bool = unkeyed()
    # Where the executor tries again if `image` has no compiler for a requirement that has no wheel.
    fallback: ImageRecipe | None = unkeyed(None)


def interpreter_of(image: Image) -> tuple[str, ...]:
    """Return what identifies an image's Python.

    An environment works in every image for which this is the same.
    """
    return (image.base, image.digests["python"], image.python)


@dataclass(frozen=True, kw_only=True)
class Requirements(_UvInputs):
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    strategy: Literal["highest", "lowest-direct"] = "highest"
    is_trial: bool = False  # only wheels count, and it is no error if none satisfy the requirements
    checks_wheel: bool = unkeyed(False)  # they are installed beside a wheel, as its users would get them
    not_before: float = unkeyed(0.0)  # a resolution from before this time is made again

    def pinned(self, pins: Mapping[str, str]) -> Environment:
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(_UvInputs)}
        return Environment(pins=pins, **shared)


@dataclass(frozen=True)
class Resolution:
    pins: dict[str, str]  # by package: `name==version`, or `name @ url`
    resolved_at: float  # seconds since the epoch
    unmet: str = ""  # the resolver's reason, if a trial has no solution


@dataclass(frozen=True, kw_only=True)
class Environment(_UvInputs):
    pins: Mapping[str, str]

    def parts(self) -> list[Environment]:
        """Split off PyTorch and its gigabytes of libraries, so that all environments share one copy."""
        framework = {name: pin for name, pin in self.pins.items() if _WITH_PYTORCH.fullmatch(name)}
        others = {name: pin for name, pin in self.pins.items() if name not in framework}
        if "torch" not in framework or not others:
            return [self]
        return [dataclasses.replace(self, pins=pins) for pins in (others, framework)]

    @property
    def fingerprint(self) -> Mapping[str, str]:
        """Return the environment as it stands in the key of a step that uses it."""
        if self.index is None:
            return self.pins
        return {**self.pins, "the index": self.index.fingerprint}


def _uv_options(inputs: _UvInputs, sandbox: StepSandbox) -> list[str]:
    options = ["--cache-dir", sandbox.locate(inputs.uv_cache)]
    network = sandbox.context.network
    if network and network.no_index:
        options.append("--no-index")
    if inputs.refresh:
        options.append("--refresh")
    if inputs.other_python:
        options += ["--python-version", inputs.other_python]
    if inputs.index:
        options += ["--index", inputs.index.url]
    return options


def _platform_options(inputs: _UvInputs) -> list[str]:
    if inputs.foreign_machine is None:
        return []
    return ["--python-platform", f"{inputs.foreign_machine}-manylinux_2_28"]


def _check(answer: Answer[Result], inputs: _UvInputs, sandbox: StepSandbox) -> Result:
    if answer.exit.code != 0 and inputs.offline:
        raise offline_error(f"part of the {inputs.purpose} environment")
    return sandbox.check(answer)


def _reason_in(output: str) -> str:
    """Return uv's explanation of why it found no solution, on one line."""
    found = re.search(r"Because .*?unsatisfiable\.", " ".join(output.split()))
    return found[0][:500] if found else "see the log"


def _resolve(inputs: Requirements, sandbox: StepSandbox) -> Resolution:
    sandbox.log.status(f"resolving the {inputs.purpose} requirements")
    options = [*_uv_options(inputs, sandbox), f"--resolution={inputs.strategy}"]
    if inputs.is_trial:  # which would otherwise build, and so run, old and optional packages
        options.append("--only-binary=:all:")
    job = ResolveJob(
        python=inputs.image.python,
        requirements=list(inputs.requirements),
        constraints=list(inputs.constraints),
        overrides=list(inputs.overrides),
        platform_options=_platform_options(inputs),
        uv_options=options,
    )
    answer = sandbox.run("environment.resolve", job, ResolveResult)
    output = sandbox.log.tail().rpartition("== resolving ")[2]
    if inputs.is_trial and answer.exit.code and not (inputs.offline or tells_of_no_network(output)):
        return Resolution({}, time.time(), unmet=_reason_in(output))
    pins = _check(answer, inputs, sandbox).pins
    return Resolution({requirement_name(pin): pin for pin in pins}, time.time())


def _why_outdated(inputs: Requirements, resolution: Resolution) -> str | None:
    if inputs.offline:
        return None
    if resolution.resolved_at < inputs.not_before:
        return "the wheel is new"
    if not -RESOLUTION_SECONDS < time.time() - resolution.resolved_at < RESOLUTION_SECONDS:
        return "the last resolution has expired"
    return None


def _install(inputs: Environment, sandbox: StepSandbox) -> KeptTree:
    sandbox.log.status(f"making the {inputs.purpose} environment")
    job = InstallJob(
        inputs.image.python,
        list(inputs.pins.values()),
        _platform_options(inputs),
        _uv_options(inputs, sandbox),
    )
    versions = _check(sandbox.run("environment.install", job, InstallResult), inputs, sandbox).versions
    return KeptTree(
        sandbox.keep("env"), {requirement_name(name): version for name, version in versions.items()}
    )


RESOLVE = Step(
    name="resolve",
    produce=_resolve,
    result_type=Resolution,
    code=code.ENVIRONMENT,
    remote_cache="always",
    why_outdated=_why_outdated,
)
INSTALL = Step(name="install", produce=_install, result_type=KeptTree, code=code.ENVIRONMENT)
