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
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wheelyard.base.errors import Cancelled, UnusableEnvironment, UsageError, WheelyardError
from wheelyard.base.files import copy_atomically, discard, link_or_copy
from wheelyard.base.locks import RANK
from wheelyard.base.logs import StepLog
from wheelyard.base.secrets import SecretScanner
from wheelyard.base.text import abridged
from wheelyard.engines.network import NetworkSettings
from wheelyard.engines.protocol import Engine, Image, LinkedFolder, SandboxSpec
from wheelyard.inside.wheelyard_steps.jobs import TOOLS_FOLDER
from wheelyard.plan.targets import Target
from wheelyard.project.sources import Snapshot
from wheelyard.results.evidence import CheckName, Observed
from wheelyard.run.account import Account, Observer
from wheelyard.run.sandboxes import Sandboxes
from wheelyard.run.session import Session
from wheelyard.run.steps.environment import (
    INSTALL,
    JOIN,
    RELEASE_RESOLUTION_SECONDS,
    RESOLVE,
    Environment,
    InstalledEnvironment,
    JoinInputs,
    Requirements,
    Resolution,
)
from wheelyard.run.steps.files import File, Folder
from wheelyard.run.steps.repair import REPAIR
from wheelyard.run.steps.sandbox import Allowance, StepSandbox, read_secrets
from wheelyard.run.steps.step import CompiledObjects, Inputs, Result, SandboxInputs, Step
from wheelyard.run.suite_inputs import Place
from wheelyard.store import compiled
from wheelyard.store.entries import Entry, Product
from wheelyard.store.keys import Key
from wheelyard.toolchains.definitions import ImageRecipe

_UvInputs = TypeVar("_UvInputs", Requirements, Environment)
_COMPILED_OBJECTS = "compiled objects"
_CHECKS: dict[str, CheckName] = {"imports": "imports", "test": "tests"}  # by the step that makes each


class Executor:
    def __init__(self, session: Session, target: Target, observer: Observer) -> None:
        request = session.request
        self.account = Account(
            target, session.engine.name, request.steps, request.out, session.redact, observer
        )
        self.images: dict[str, Image] = {}  # "toolchain" and "test"; and "sdist", for another machine
        self.from_shared_store: list[str] = []  # the names of the steps, and `compiled objects`
        self._used_old_requirements = False
        self._checks_on_host: set[CheckName] = set()  # which ran on the host engine
        self._session = session
        self._target = target
        self._sandboxes = Sandboxes()
        self._test_engine = session.engine
        self._images_at_hand: set[Image] = set()
        self._test_image_is_ready = False
        self._turn = threading.RLock()  # shards run side by side, and take turns at the account
        self._results: list[object] = []
        self._wheel_made_at = 0.0
        self._is_private = False  # a step was given untracked files, so what follows may hold their content
        self._scanned: set[str] = set()  # the digests of the files that hold no secret
        secrets = {name: os.environ.get(name, "") for name in target.settings.secrets}
        if target.settings.build.network:
            secrets |= session.network.credentials
        self.scanner = SecretScanner(secrets)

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
        """The last result of this type that a step gave, even if it then failed the target."""
        return next((result for result in reversed(self._results) if isinstance(result, kind)), None)

    def provenance(self, earlier: Observed) -> Observed:
        """Return where this run's results came from, added to the build of an `earlier` run, if any."""
        return Observed(
            build=earlier.build,
            from_shared_store=tuple(dict.fromkeys((*earlier.from_shared_store, *self.from_shared_store))),
            on_host_engine=tuple(sorted(self._checks_on_host)),
            old_requirements=self._used_old_requirements,
            earlier_release=earlier.earlier_release and earlier.earlier_release.of_build(),
        )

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

    def clean_place(self) -> Place:
        """The test image, on the engine that builds."""
        return Place(self.images["test"], self._session.engine.machine)

    def test_place(self) -> Place:
        """Where `test.on` has the tests run. A shell is always opened on the engine that builds."""
        settings, session = self._target.settings, self._session
        if session.request.shell:
            return self.clean_place()
        engine = self._test_engine = session.engines.for_tests(settings)
        return Place(engine.identify(self.images["test"].locked, self.log), engine.machine, engine.shards)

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

    def _engine_for(self, inputs: SandboxInputs) -> Engine:
        if inputs.machine in ("", self._session.engine.machine):
            return self._session.engine
        return self._test_engine

    def _runs_on_host(self, inputs: SandboxInputs) -> bool:
        engine = self._engine_for(inputs)
        return engine is self._session.engine and not engine.capabilities.container_images

    def _prepare_image(self, inputs: SandboxInputs) -> None:
        main, engine = self._session.engine, self._engine_for(inputs)
        with self._turn:
            if engine is main:
                self._ensure_image(inputs.image)
            elif not self._test_image_is_ready:
                if engine.capabilities.pulls_from_registry and main.capabilities.container_images:
                    self._offer_to_registry(inputs.image)
                engine.make(inputs.image, self.log)
                self._test_image_is_ready = True

    def _offer_to_registry(self, image: Image) -> None:
        """It may be there already, and the user may only be allowed to pull. The pull will tell."""
        self._ensure_image(image)
        try:
            self._session.engine.push(image, self._target.settings.registry or "", self.log)
        except UnusableEnvironment as error:
            self.log.line(error.cause)

    # Steps

    def run(self, step: Step[Inputs, Result], inputs: Inputs) -> Result:
        """The result of the step that the report shows. Its files go to the output folder."""
        request = self._session.request
        if request.shell and step.name == request.last_step:
            with self._sandbox_for(inputs, self.log, request.shell) as sandbox:
                return step.produce(inputs, sandbox)  # raises ShellEnded
        return self._conclude(step, *self._obtain(step, inputs, self.log))

    def run_shards(
        self,
        step: Step[Inputs, Result],
        shards: Sequence[Inputs],
        join: Callable[[Sequence[Result], Path], Result],
    ) -> Result:
        """The same for parts of a step that run side by side. Each is stored, whatever befalls the others."""
        if len(shards) == 1:
            return self.run(step, shards[0])
        folder, whole_log = Path(tempfile.mkdtemp(dir=self._session.staging)), self.log

        def obtain(number: int, inputs: Inputs) -> tuple[Result, str | None]:
            def pass_on(lines: bytes) -> None:
                with self._turn:
                    whole_log.write(b"".join(b"[%d] %b\n" % (number, line) for line in lines.splitlines()))

            with contextlib.closing(
                StepLog(folder / f"{number}.log", whole_log.redact, on_output=pass_on)
            ) as log:
                return self._obtain(step, inputs, log)

        whole_log.status(f"testing in {len(shards)} shards")
        with ThreadPoolExecutor(len(shards), initializer=RANK.set, initargs=(RANK.get(),)) as pool:
            pending = [pool.submit(obtain, *each) for each in enumerate(shards, 1)]
        results, reasons = zip(*(each.result() for each in pending), strict=True)
        return self._conclude(step, join(results, folder / "joined"), next(filter(None, reasons), None))

    def made_anew(self) -> bool:
        """Whether the step under way had work to do."""
        return self.account.status == "passed"

    def _conclude(self, step: Step[Inputs, Result], result: Result, reason: str | None) -> Result:
        self._results.append(result)
        self._deliver(step.outputs(result))
        if self.account.interrupted:
            raise Cancelled
        # A shell is wanted most when something is wrong with the wheel.
        if (error := step.failure(result)) and not self._session.request.shell:
            raise error
        if reason is None:
            self.account.set_status(
                "cached", "from the shared store" if step.name in self.from_shared_store else ""
            )
        else:
            self.account.set_status("passed", reason)
        return result

    def accept(self, result: object, outputs: Iterable[File], origin: str, made_at: float) -> None:
        """Take a wheel that was made elsewhere as the result of the step under way."""
        self._deliver(outputs)
        self._results.append(result)
        self._wheel_made_at = made_at
        self.account.set_status("cached", origin)

    def resolve(self, requirements: Requirements) -> Environment:
        """Pin requirements. Those that a new wheel is checked with are resolved anew, except in a draft."""
        if not requirements.requirements:
            return requirements.pinned({})
        request = self._session.request
        if requirements.checks_wheel and not request.draft:
            requirements = dataclasses.replace(requirements, not_before=self._wheel_made_at)
        is_outdated = False
        try:
            resolution = self._obtain_with_uv(RESOLVE, requirements)
        except UnusableEnvironment as error:
            stored = None if request.stored_only else self._stored_resolution(requirements)
            if stored is None:
                raise
            self._session.notify(f"Using the requirements that an earlier run resolved: {error.cause}.")
            resolution, is_outdated = stored, True
        if requirements.checks_wheel:
            is_outdated |= resolution.resolved_at < max(
                requirements.not_before, time.time() - RELEASE_RESOLUTION_SECONDS
            )
            self._used_old_requirements |= is_outdated
        return requirements.pinned(resolution.pins)

    def _stored_resolution(self, requirements: Requirements) -> Resolution | None:
        """Return the last resolution, however old, so that work can go on while the index is out of reach."""
        entry = self._session.store.find(_key(RESOLVE, requirements))
        if entry is None:
            return None
        self.from_shared_store += entry.origins
        return _read_from(entry, Resolution)

    def install(self, environment: Environment) -> InstalledEnvironment:
        with self._turn:
            parts = environment.parts()
            installed = tuple(self._obtain_with_uv(INSTALL, part) for part in parts)
            if len(parts) == 1:
                return installed[0]
            return self.obtain(JOIN, JoinInputs(keys=tuple(map(INSTALL.key, parts)), parts=installed))

    def obtain(self, step: Step[Inputs, Result], inputs: Inputs) -> Result:
        """A result that the report does not show."""
        return self._obtain(step, inputs, self.log)[0]

    def store_as(self, step: Step[Inputs, Result], inputs: Inputs, result: Result) -> None:
        """Keep another step's work as this one's result."""
        origins = tuple(dict.fromkeys(self.from_shared_store))
        self._session.store.replace(
            _key(step, inputs),
            lambda folder: Product(_put_into(folder, result, link_or_copy), origins=origins),
        )

    def hint(self, subject: object) -> list[str]:
        return self._session.store.hint(subject)

    def leave_hint(self, subject: object, hint: list[str]) -> None:
        self._session.store.leave_hint(subject, hint)

    def _obtain(self, step: Step[Inputs, Result], inputs: Inputs, log: StepLog) -> tuple[Result, str | None]:
        """The result, and why it had to be made if it was not in the store."""

        def produce(folder: Path) -> Product:
            with (
                self._carried(step.compiled_objects(inputs)) as took_objects,
                self._sandbox_for(inputs, log) as sandbox,
            ):
                result = step.produce(inputs, sandbox)
                self._check_for_secrets(_files_in(result))
                keep = step.failure(result) is None and step.is_reusable(inputs, result)
                origins = (_COMPILED_OBJECTS,) if took_objects else ()
                return Product(_put_into(folder, result, shutil.move), keep, origins)

        def inspect(entry: Entry) -> str | None:
            return step.why_outdated(inputs, _read_from(entry, step.result_type))

        def prepare() -> None:
            if self._session.request.stored_only:
                raise UnusableEnvironment(f"the {step.name} step has no stored result")
            if isinstance(inputs, SandboxInputs):
                self._prepare_image(inputs)

        self._notice_untracked_files(inputs)
        key, owner = _key(step, inputs), f"{self._session.root}:{self._target.id}"
        travels = step.travels == "always" or (
            step.travels == "for proofs" and not self._session.request.draft
        )
        may_offer = not self._is_private or step is RESOLVE  # pins hold nothing of the project's files
        entry = self._session.store.obtain(key, owner, produce, inspect, prepare, travels, may_offer)
        self.from_shared_store += entry.origins
        if step.name in _CHECKS and isinstance(inputs, SandboxInputs) and self._runs_on_host(inputs):
            self._checks_on_host.add(_CHECKS[step.name])
        if step is REPAIR:
            self._wheel_made_at = entry.made_at
        return _read_from(entry, step.result_type), entry.reason

    def _notice_untracked_files(self, inputs: object) -> None:
        """Keep the target's results out of the shared store from the first step that sees such a file."""
        session = self._session
        for snapshot in (value for value in vars(inputs).values() if isinstance(value, Snapshot)):
            if names := session.sources.private_among(snapshot.listing):
                self._is_private = True
                if session.store.shared and session.store.shared.writes:
                    session.notify(
                        f"Not writing to the shared store, since git does not track {abridged(names, 3)}. "
                        "Add or ignore such files, or name them in `build.files` or `test.files`."
                    )

    def _check_for_secrets(self, files: Iterable[File]) -> None:
        for file in files if self.scanner else ():
            if file.sha256 not in self._scanned:
                self.scanner.check_file(file.path, file.name)
                self._scanned.add(file.sha256)

    @contextlib.contextmanager
    def _carried(self, objects: CompiledObjects | None) -> Iterator[bool]:
        """Share the compiler caches around a build. Yields whether it may use objects that others made."""
        session, shared = self._session, self._session.store.shared
        is_wanted = session.settings.store.compiled and session.settings.cache
        if not (shared and is_wanted and objects):
            yield False
            return
        subject = [str(self._target.id), *objects.subject]
        if self._is_private or self.scanner:  # an object could hold an untracked file's code, or a secret
            shared = shared.read_only()
        folder = objects.cache.folder
        with compiled.carried(shared, subject, folder, folder / objects.journal, session.staging) as took:
            yield took

    def _obtain_with_uv(self, step: Step[_UvInputs, Result], inputs: _UvInputs) -> Result:
        try:
            return self.obtain(step, inputs)
        except (UnusableEnvironment, UsageError):
            raise
        except WheelyardError:
            if inputs.fallback is None:
                raise
        self.log.line("trying again in the toolchain image, in case a requirement needs a compiler")
        return self.obtain(step, dataclasses.replace(inputs, image=self._identify(inputs.fallback)))

    @contextlib.contextmanager
    def _sandbox_for(
        self, inputs: object, log: StepLog, shell: Sequence[str] | None = None
    ) -> Iterator[StepSandbox]:
        scratch = Path(tempfile.mkdtemp(dir=self._session.staging))
        with contextlib.ExitStack() as stack:
            stack.callback(discard, scratch)
            allowance = None
            if isinstance(inputs, SandboxInputs):
                allowance = stack.enter_context(self._allow(inputs, shell))
            yield StepSandbox(log, scratch, allowance)

    @contextlib.contextmanager
    def _allow(self, inputs: SandboxInputs, shell: Sequence[str] | None) -> Iterator[Allowance]:
        session, engine = self._session, self._engine_for(inputs)
        secrets = read_secrets(inputs.secrets)
        variables = {}
        if shell:
            variables = {"TERM": os.environ.get("TERM", "xterm"), "PS1": f"[{self._target.id}] \\w $ "}
        # Both may take job slots, so they come before this step takes its own.
        self._prepare_image(inputs)
        installed = self.install(inputs.environment) if inputs.environment else None
        tools = self.install(inputs.tools) if inputs.tools else None
        downloads = {name: self.obtain(each.step, each) for name, each in inputs.downloads.items()}

        network = None
        if inputs.network and not session.settings.offline:
            # A machine that only tests has its own way to the network, and is not given this one's logins.
            network = session.network if engine is session.engine else NetworkSettings()
            if not inputs.gets_credentials:
                network = network.without_credentials(inputs.secrets)
        spec = SandboxSpec(
            image=inputs.image,
            network=network is not None,
            volumes=inputs.volumes + (network.link_folders if network else ()),
            gpus=inputs.gpus,
            vendor=inputs.vendor,
            secrets=secrets,
            seconds=inputs.timeout,
            reusable=inputs.shares_sandbox and not shell,
        )
        asked = time.time()
        with contextlib.ExitStack() as stack:
            jobs = stack.enter_context(engine.reserve(inputs.jobs))
            self.account.leave_out_wait(time.time() - asked)
            sandbox = stack.enter_context(self._sandboxes.lend(engine, spec))
            versions = {}
            for name, downloaded in downloads.items():
                sandbox.put(name, downloaded.tree)
            if tools:
                sandbox.put(TOOLS_FOLDER, LinkedFolder(tools.tree.path))
            if installed:
                sandbox.put("env", LinkedFolder(installed.tree.path))
                versions = installed.versions
            yield Allowance(
                sandbox,
                inputs.image.python,
                network,
                jobs,
                inputs.timeout,
                variables,
                versions,
                shell,
                inputs.image.guest,
            )

    def _deliver(self, outputs: Iterable[File | Folder]) -> None:
        outputs = list(outputs)
        self._check_for_secrets(output for output in outputs if isinstance(output, File))
        for output in outputs:
            path = self._session.request.out / str(self._target.id) / output.name
            if isinstance(output, Folder):
                output.write_to(path)
            elif not (path.is_file() and self._session.digests.of(path) == output.sha256):
                copy_atomically(output.path, path)


def _key(step: Step[Inputs, Result], inputs: Inputs) -> Key:
    """A step often does less when a secret is empty, so that much of each value is part of its key."""
    names = inputs.secrets if isinstance(inputs, SandboxInputs) else ()
    empty = [name for name in names if not os.environ.get(name)]
    return Key(step.name, {**step.key(inputs), "empty secrets": empty})


def _files_in(result: object) -> list[File]:
    values: list[object] = []
    msgspec.to_builtins(result, enc_hook=values.append)
    return [value for value in values if isinstance(value, File)]


def _put_into(folder: Path, result: object, transfer: Callable[[str, str], object]) -> dict[str, Any]:
    """Bring a result's files to a folder of the store, and give the result as plain data that names them."""

    def move(value: File | Folder) -> str:
        destination = folder / value.name
        destination.parent.mkdir(parents=True, exist_ok=True)
        transfer(str(value.path), str(destination))
        return value.name

    data: dict[str, Any] = msgspec.to_builtins(result, enc_hook=move)
    return data


def _read_from(entry: Entry, kind: type[Result]) -> Result:
    def find(wanted: type, name: str) -> File | Folder:
        if wanted is File:
            return File(name, entry.folder / name, entry.files[name])
        return Folder(name, entry.folder / name)

    return msgspec.convert(entry.data, kind, dec_hook=find)
