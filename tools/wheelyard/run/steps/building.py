"""What the sdist and wheel steps share: the environment, the job, and asking what the backend needs."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from wheelyard.config.units import parse_size
from wheelyard.engines.protocol import Command, Mount
from wheelyard.errors import WheelyardError
from wheelyard.files import sha256_json, write_atomically
from wheelyard.inside.wheelyard_steps.jobs import MORE_REQUIREMENTS_FILE, NEEDS_MORE, BuildJob
from wheelyard.plan import recipes
from wheelyard.run.context import TargetRun
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.environments import Environment, Needs
from wheelyard.run.logs import StepLog
from wheelyard.run.package import requirement_name
from wheelyard.run.sdists import EPOCH
from wheelyard.run.store import Entry
from wheelyard.run.workspace import Workspace, code_digest, secrets

_MOST_ROUNDS = 4


class _NeedsMore(Exception):
    def __init__(self, requirements: list[str]) -> None:
        self.requirements = requirements


def compiler_cache(state: TargetRun, work: Workspace) -> str | None:
    if not state.settings.ccache.enabled:
        return None
    return work.mount(Mount(state.run.cache.root / "ccache", "/wheelyard/ccache", writable=True))


def _cache_variables(state: TargetRun, work: Workspace) -> dict[str, str]:
    settings = state.settings.ccache
    if not compiler_cache(state, work):
        return {}
    env = {"CCACHE_MAXSIZE": f"{parse_size(settings.max_size) // 1000}kB"}
    if remote := settings.remote:
        if remote.startswith("file:"):
            shared = Path("/", remote.removeprefix("file:").lstrip("/"))
            remote = f"file:{work.mount(Mount(shared, '/wheelyard/shared-ccache', settings.write))}"
        env["CCACHE_REMOTE_STORAGE"] = remote + ("" if settings.write else " read-only=true")
    return env


def command(state: TargetRun, work: Workspace, kind: str) -> Command:
    settings = state.settings
    env = _cache_variables(state, work) | secrets(settings.secrets)
    remote_cache = not env.get("CCACHE_REMOTE_STORAGE", "file:").startswith("file:")
    if remote_cache and not settings.build.network:
        state.run.notify("ccache's remote storage needs the network, so builds are not cut off from it.")
    if kind == "wheel":  # not for the sdist, where a dirty version takes its date from it
        env["SOURCE_DATE_EPOCH"] = str(EPOCH)
    network = settings.build.network or remote_cache
    return work.command("build", env=env, network=network, timeout=settings.build.timeout)


class Builder:
    """One try at building an sdist or a wheel, with the requirements that the backend is known to ask for."""

    def __init__(self, state: TargetRun, kind: str, asked_for: list[str], log: StepLog) -> None:
        self._state, self._kind, self._asked_for, self._log = state, kind, asked_for, log
        self.image = state.image(state.target.build_image, log)
        self.environment = Environment(state, [state.target.build_image], self._needs(), log)

    def _needs(self) -> Needs:
        build, package = self._state.settings.build, self._state.package
        requirements = [*package.requires, *self._asked_for, *build.requires]
        if build.isolation:
            return Needs("build", requirements)
        return Needs("build", [*requirements, *package.dependencies, "pip", "setuptools"], (), build.requires)

    def _recipe(self) -> dict[str, Any]:
        target, build = self._state.target, self._state.settings.build
        return {
            "config_settings": {
                n: v if isinstance(v, str) else list(v) for n, v in build.config_settings.items()
            },
            "before": list(build.before),
            "env": recipes.build_variables(target),
            "default_arch_flags": recipes.default_arch_flags(target),
            "seeds_nvcc": recipes.seeds_nvcc(target),
            "flags": {pattern: list(flags) for pattern, flags in build.flags.items()},
            "common_flags": recipes.common_flags(target),
            "host_flags": recipes.host_flags(target),
            "link_flags": list(build.link_flags),
            "static_cxx": recipes.links_cxx_statically(target),
            "not_bundled": recipes.not_bundled(target),
        }

    def inputs(self) -> dict[str, Any]:
        recipe = self._recipe()
        recipe["flags"] = list(recipe["flags"].items())  # their order matters
        return {
            "toolchain": self.image.tag,
            "build requirements": self.environment.packages,
            "build variables": recipe.pop("env"),
            "build settings": recipe | {"network": self._state.settings.build.network},
            "wheelyard": code_digest("inside/wheelyard_steps"),
        }

    def assign(self, work: Workspace, package: str, jobs: int, *, shell: list[str] | None = None) -> None:
        state, image = self._state, self.image
        toolchain, recipe = state.target.toolchain, self._recipe()
        recipe["env"] = recipes.job_variables(jobs) | recipe["env"]
        job = BuildJob(
            kind=self._kind,
            package=package,
            backend=state.package.backend,
            backend_path=list(state.package.backend_path),
            installed_for_backend=self._asked_for,
            prefixes=dict(image.prefixes),
            vendor=toolchain.vendor,
            archs_to_check=[] if toolchain.known_archs else [arch.name for arch in state.target.archs],
            cache=compiler_cache(state, work),
            identities={
                "host": image.digests.get("gcc", image.foundation),
                "device": image.foundation,
                "environment": sha256_json([self.environment.packages, image.digests["python"]]),
            },
            shell=shell,
            **recipe,
        )
        self.environment.link_into(work.host / "env")
        work.assign(job)

    def build(self, work: Workspace, package: str, width: int) -> None:
        self.environment.verify()  # before taking a slot, since mending it takes one too
        with self._state.run.slots.take(width) as jobs:
            self._log.status(f"building the {self._kind}")
            self.assign(work, package, jobs)
            build = command(self._state, work, self._kind)
            ended = work.execute(build, self._log)
        if ended.code == NEEDS_MORE and (work.host / MORE_REQUIREMENTS_FILE).is_file():
            raise _NeedsMore(json.loads((work.host / MORE_REQUIREMENTS_FILE).read_text()))
        explain_exit(ended, self._log, work.doing, network=build.network)


def _hint_path(state: TargetRun, kind: str) -> Path:
    build = state.settings.build
    about = [kind, state.package.fingerprint, state.target.build_python, build.env, build.config_settings]
    return state.run.cache.root / "hints" / sha256_json(about)[:40]


def known_builder(state: TargetRun, kind: str, log: StepLog) -> Builder:
    asked_for: list[str] = []
    with contextlib.suppress(OSError, ValueError, TypeError):
        asked_for = [str(each) for each in json.loads(_hint_path(state, kind).read_bytes())]
    return Builder(state, kind, asked_for, log)


def with_builder(state: TargetRun, kind: str, log: StepLog, attempt: Callable[[Builder], Entry]) -> Entry:
    """Run `attempt`, and again with what the backend asks for, which is remembered for the next run."""
    builder = known_builder(state, kind, log)
    asked_for: list[str] = []
    for _ in range(_MOST_ROUNDS):
        try:
            return attempt(builder)
        except _NeedsMore as more:
            asked_for = sorted({*asked_for, *more.requirements})
        log.line(f"the backend also asks for {', '.join(asked_for)}")
        builder = Builder(state, kind, asked_for, log)
        write_atomically(_hint_path(state, kind), json.dumps(asked_for))
    raise WheelyardError(
        "the build backend asks for more requirements each time", "List them in `build.requires`."
    )


def pins(packages: Mapping[str, str], names: Iterable[str]) -> list[str]:
    """Exact requirements for those of `names` that the build environment has."""
    wanted = {requirement_name(name) for name in names}
    return [f"{name}=={version}" for name, version in packages.items() if name in wanted]
