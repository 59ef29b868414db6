"""Runs one target's steps. Only this knows the store: it finds a step's result there, or has it produced.

A stored result costs its key and nothing else. Images are made, environments installed and sandboxes opened
only for a step that has work to do.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wheelyard.base.errors import Cancelled, UnusableEnvironment, UsageError, WheelyardError
from wheelyard.base.files import copy_atomically, discard
from wheelyard.base.logs import StepLog
from wheelyard.engines.protocol import Image, SandboxSpec
from wheelyard.plan.targets import Target
from wheelyard.run.account import Account, Observer
from wheelyard.run.sandboxes import Sandboxes
from wheelyard.run.session import Session
from wheelyard.run.steps.environment import INSTALL, RESOLVE, Environment, Requirements
from wheelyard.run.steps.files import File, Folder, LinkedFolder
from wheelyard.run.steps.sandbox import Allowance, StepSandbox
from wheelyard.run.steps.step import Inputs, Result, SandboxInputs, Step
from wheelyard.store.entries import Entry, Product
from wheelyard.store.keys import Key
from wheelyard.toolchains.definitions import ImageRecipe

_UvInputs = TypeVar("_UvInputs", Requirements, Environment)


class Executor:
    def __init__(self, session: Session, target: Target, observer: Observer) -> None:
        request = session.request
        self.account = Account(
            target, session.engine.name, request.steps, request.out, session.redact, observer
        )
        self.images: dict[str, Image] = {}  # "toolchain" and "test"
        self._session = session
        self._target = target
        self._sandboxes = Sandboxes(session.engine)
        self._images_at_hand: set[Image] = set()
        self._results: list[object] = []

    @property
    def log(self) -> StepLog:
        return self.account.log

    def step(self, name: str) -> contextlib.AbstractContextManager[None]:
        """All that happens in the block is one step of the report, with one log."""
        return self.account.working_on(name)

    def skip(self, why: str) -> None:
        self.account.set_status("skipped", why)

    def keep(self, fact: object) -> None:
        """Something that the verdict needs, and that is no step's result."""
        self._results.append(fact)

    def result_of(self, kind: type[Result]) -> Result | None:
        """The result of this type that a step gave, even if it then failed the target."""
        return next((result for result in self._results if isinstance(result, kind)), None)

    def close(self) -> None:
        self._sandboxes.close()
        self.account.close()

    # Images

    def identify_images(self, recipes: Mapping[str, ImageRecipe]) -> Mapping[str, Image]:
        """Name the target's images. The image step stays open, in case a later step needs them made."""
        with self.account.working_on("image", ends=False):
            for kind, recipe in recipes.items():
                self.images[kind] = self._identify(recipe)
            self.account.set_status("cached")
        return self.images

    def make_images(self, starting_with: Image | None = None, *, push: bool = False) -> None:
        """Images that later steps will need are made too, so that a fault shows before a long build."""
        engine, registry = self._session.engine, self._target.settings.registry
        images = list(self.images.values())
        if starting_with:
            images = images[images.index(starting_with) :]
        with self.account.working_on("image"):
            if push and not registry:
                raise UsageError("--push needs a registry", "Set `registry`, or WHEELYARD_REGISTRY.")
            if made := [image.tag for image in images if engine.make(image, self.log)]:
                self.account.set_status("passed", f"made {', '.join(made)}")
            self._images_at_hand.update(images)
            if push and registry:
                for image in images:
                    engine.push(image, registry, self.log)

    def _identify(self, recipe: ImageRecipe) -> Image:
        return self._session.engine.identify(self._session.lockbook.lock(recipe), self.log)

    def _ensure_image(self, image: Image) -> None:
        if image in self._images_at_hand:
            return
        if image in self.images.values() and self.account.is_open("image"):
            self.make_images(starting_with=image)
        else:
            self._session.engine.make(image, self.log)
            self._images_at_hand.add(image)

    # Steps

    def run(self, step: Step[Inputs, Result], inputs: Inputs) -> Result:
        """The result of the step that the report shows. Its files go to the output folder."""
        request = self._session.request
        if request.shell and step.name == request.last_step:
            with self._sandbox_for(inputs, request.shell) as sandbox:
                return step.produce(inputs, sandbox)  # raises ShellEnded
        result, reason = self._obtain(step, inputs)
        self._results.append(result)
        self._deliver(step.outputs(result))
        if self.account.interrupted:
            raise Cancelled
        # A shell is wanted most when something is wrong with the wheel.
        if (error := step.failure(result)) and not request.shell:
            raise error
        if reason is None:
            self.account.set_status("cached")
        else:
            self.account.set_status("passed", reason)
        return result

    def accept(self, result: object, outputs: Iterable[File], origin: str) -> None:
        """Take a result that was made elsewhere as that of the step under way."""
        self._deliver(outputs)
        self._results.append(result)
        self.account.set_status("cached", origin)

    def resolve(self, requirements: Requirements) -> Environment:
        if not requirements.requirements:
            return requirements.pinned({})
        return requirements.pinned(self._obtain_with_uv(RESOLVE, requirements).pins)

    def hint(self, subject: object) -> list[str]:
        return self._session.store.hint(subject)

    def leave_hint(self, subject: object, hint: list[str]) -> None:
        self._session.store.leave_hint(subject, hint)

    def _obtain(self, step: Step[Inputs, Result], inputs: Inputs) -> tuple[Result, str | None]:
        """The result, and why it had to be made if it was not in the store."""

        def produce(folder: Path) -> Product:
            with self._sandbox_for(inputs) as sandbox:
                result = step.produce(inputs, sandbox)
                keep = step.failure(result) is None and step.is_reusable(result)
                return Product(_move_into(folder, result), keep)

        def inspect(entry: Entry) -> str | None:
            return step.why_outdated(inputs, _read_from(entry, step.result_type))

        def prepare() -> None:
            if isinstance(inputs, SandboxInputs):
                self._ensure_image(inputs.image)

        key, owner = Key(step.name, step.key(inputs)), f"{self._session.root}:{self._target.id}"
        entry = self._session.store.obtain(key, owner, produce, inspect, prepare)
        return _read_from(entry, step.result_type), entry.reason

    def _obtain_with_uv(self, step: Step[_UvInputs, Result], inputs: _UvInputs) -> Result:
        try:
            return self._obtain(step, inputs)[0]
        except (UnusableEnvironment, UsageError):
            raise
        except WheelyardError:
            if inputs.fallback is None:
                raise
        self.log.line("trying again in the toolchain image, in case a requirement needs a compiler")
        return self._obtain(step, dataclasses.replace(inputs, image=self._identify(inputs.fallback)))[0]

    @contextlib.contextmanager
    def _sandbox_for(self, inputs: object, shell: Sequence[str] | None = None) -> Iterator[StepSandbox]:
        scratch = Path(tempfile.mkdtemp(dir=self._session.staging))
        with contextlib.ExitStack() as stack:
            stack.callback(discard, scratch)
            allowance = None
            if isinstance(inputs, SandboxInputs):
                allowance = stack.enter_context(self._allow(inputs, shell))
            yield StepSandbox(self.log, scratch, allowance)

    @contextlib.contextmanager
    def _allow(self, inputs: SandboxInputs, shell: Sequence[str] | None) -> Iterator[Allowance]:
        session = self._session
        variables = _read_secrets(inputs.secrets)
        if shell:
            variables |= {"TERM": os.environ.get("TERM", "xterm"), "PS1": f"[{self._target.id}] \\w $ "}
        # Both may take job slots, so they come before this step takes its own.
        self._ensure_image(inputs.image)
        installed = self._obtain_with_uv(INSTALL, inputs.environment) if inputs.environment else None

        network = session.network if inputs.network and not session.settings.offline else None
        spec = SandboxSpec(
            image=inputs.image,
            network=network is not None,
            volumes=inputs.volumes + (network.link_folders if network else ()),
            gpus=inputs.gpus,
            reusable=inputs.shares_sandbox and not shell,
        )
        with session.slots.take(inputs.jobs) as jobs, self._sandboxes.lend(spec) as sandbox:
            versions = {}
            if installed:
                sandbox.put("env", LinkedFolder(installed.tree))
                versions = installed.versions
            yield Allowance(
                sandbox, inputs.image.python, network, jobs, inputs.timeout, variables, versions, shell
            )

    def _deliver(self, outputs: Iterable[File | Folder]) -> None:
        for output in outputs:
            path = self._session.request.out / str(self._target.id) / output.name
            if isinstance(output, Folder):
                output.write_to(path)
            elif not (path.is_file() and self._session.digests.of(path) == output.sha256):
                copy_atomically(output.path, path)


def _read_secrets(names: Sequence[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        raise UsageError(
            f"`secrets` names {', '.join(missing)}, which is not set", "Export it, even if empty."
        )
    return {name: os.environ[name] for name in names}


def _move_into(folder: Path, result: object) -> dict[str, Any]:
    """Move a result's files into a folder of the store, and give the result as plain data that names them."""

    def move(value: File | Folder) -> str:
        destination = folder / value.name
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(value.path, destination)
        return value.name

    data: dict[str, Any] = msgspec.to_builtins(result, enc_hook=move)
    return data


def _read_from(entry: Entry, kind: type[Result]) -> Result:
    def find(wanted: type, name: str) -> File | Folder:
        if wanted is File:
            return File(name, entry.folder / name, entry.files[name])
        return Folder(name, entry.folder / name)

    return msgspec.convert(entry.data, kind, dec_hook=find)
