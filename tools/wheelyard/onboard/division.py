"""Who builds what for a project that comes from cibuildwheel, so that none of its wheels silently goes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelyard.base.places import definitions_folder
from wheelyard.base.platforms import LINUX_AARCH64
from wheelyard.config.delegated import KINDS, Kind
from wheelyard.config.interpreters import INTERPRETERS, Interpreter
from wheelyard.config.toml import read_toml
from wheelyard.onboard.cibuildwheel import selects
from wheelyard.onboard.data import dig, texts
from wheelyard.onboard.old_settings import OldSettings
from wheelyard.onboard.proposed_settings import ProposedSettings

_ARM_RUNNER = "ubuntu-24.04-arm"
_OTHER_MACHINES = ("i686", "armv7l", "ppc64le", "s390x", "riscv64")
# For each kind, how the names of its builds end, and what its runners are called.
_BUILDS: dict[Kind, tuple[tuple[str, ...], str]] = {
    "macos": (("macosx_arm64", "macosx_x86_64", "macosx_universal2"), "macos"),
    "windows": (("win_amd64", "win_arm64"), "windows"),
    "musllinux": (("musllinux_x86_64", "musllinux_aarch64"), "ubuntu"),
    "pypy": (("manylinux_x86_64", "manylinux_aarch64"), "ubuntu"),
}


class _Builds:
    def __init__(self, old: OldSettings) -> None:
        self._table = old.table
        self.workflows = old.workflows
        archs = [*texts(old.table.get("archs")), *texts(dig(old.table, "linux", "archs"))]
        self._machines = " ".join((*archs, old.workflows))
        self.enabled = " ".join(texts(old.table.get("enable")))

    def has(self, pythons: Sequence[str], endings: Sequence[str]) -> bool:
        build, skip = self._table.get("build", "*"), self._table.get("skip")
        names = (f"{python}-{ending}" for python in pythons for ending in endings)
        return any(selects(build, name) and not selects(skip, name) for name in names)

    def names_machine(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._machines))


def _runners(kind: Kind, builds: _Builds, pythons: Sequence[str], with_arm: bool) -> list[str]:
    endings, system = _BUILDS[kind]
    if kind == "pypy":
        pythons = ["pp311", "pp310"] if re.search("pypy|all", builds.enabled) else []
    if not builds.has(pythons, endings):
        return []
    if system == "ubuntu":
        return ["ubuntu-latest", *([_ARM_RUNNER] if with_arm and builds.has(pythons, endings[1:]) else [])]
    if not builds.workflows:
        return [f"{system}-latest"]
    return list(
        dict.fromkeys(re.findall(rf"\b{system}-(?:latest|\d+)(?:-[a-z]+)?", builds.workflows.lower()))
    )


def _free_threaded(builds: _Builds, supported: Sequence[str]) -> list[str]:
    """Return the free-threaded Pythons that cibuildwheel would build.

    cibuildwheel builds 3.14t unless it is told not to, and 3.13t only if it is told to.
    """
    return [
        python.version
        for python in INTERPRETERS
        if python.free_threaded
        and python.language_version in supported
        and builds.has([python.abi], ["manylinux_x86_64"])
        and (python.language_version != "3.13" or re.search("freethreading|all", builds.enabled))
    ]


def _exclude_missing_arm_targets(pythons: Sequence[str], draft: ProposedSettings) -> None:
    """Name the targets that wheelyard has no Arm toolchain or Python for, which would block a release."""
    toolchains = read_toml(definitions_folder() / "toolchains.toml")["toolchains"]
    variants = [name for name in draft.get("variants", ()) if f"{name}-aarch64" not in toolchains]
    lacking = [
        python for python in map(Interpreter.from_version, pythons) if not python.exists_for(LINUX_AARCH64)
    ]
    patterns = [*(f"*-{name}-*aarch64" for name in variants), *(f"{each.name}-*-aarch64" for each in lacking)]
    if patterns:
        draft.set("exclude", patterns, "wheelyard cannot build these for Arm.")
        draft.builders.append((", ".join(patterns), "NOBODY: keep your own workflow for it"))


def divide(old: OldSettings, supported: Sequence[str], draft: ProposedSettings) -> None:
    builds = _Builds(old)
    pythons = [f"cp{version.replace('.', '')}" for version in supported]
    with_arm = builds.names_machine(r"aarch64|ubuntu-[\d.]+-arm") and builds.has(
        pythons, ["manylinux_aarch64"]
    )
    released = [*draft.get("profile.release.python", draft.get("python"))]
    if free_threaded := _free_threaded(builds, supported):
        released += free_threaded
        draft.set("profile.release.python", released)
    ours = f"wheelyard: CPython {', '.join(released)}"
    draft.builders.append(("manylinux x86_64", ours))
    if with_arm:
        draft.set("profile.release.platforms", ["linux-x86_64", "linux-aarch64"])
        draft.builders.append(("manylinux aarch64", ours))
        _exclude_missing_arm_targets(released, draft)
    for kind in KINDS:
        if runners := _runners(kind, builds, pythons, with_arm):
            draft.update(
                "cibuildwheel", {kind: runners}, "These stay with cibuildwheel, in the same workflow."
            )
            draft.builders.append((KINDS[kind].title, f"cibuildwheel, on {', '.join(runners)}"))
    others = [f"manylinux {name}" for name in _OTHER_MACHINES if builds.names_machine(rf"\b{name}\b")]
    others += (name for name in ("ios", "android", "pyodide") if name in old.table)
    others += ["GraalPy"] if "graalpy" in builds.enabled else []
    draft.builders += ((name, "NOBODY: keep your own workflow for it") for name in others)
