"""Python environments: resolved and installed once, then linked into each working folder that needs one."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelyard.engines.protocol import Image, Mount
from wheelyard.errors import WheelyardError
from wheelyard.inside.wheelyard_steps.jobs import EnvironmentJob
from wheelyard.run.context import TargetRun
from wheelyard.run.diagnosis import explain_exit
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.package import requirement_name
from wheelyard.run.store import BULK, Entry, Product
from wheelyard.run.workspace import new_workspace, secrets
from wheelyard.toolchains.definitions import ImageRecipe
from wheelyard.toolchains.lockbook import offline_error

_MANIFEST = "manifest"
# A path, then the size and time of a file, the target of a link, or nothing for a folder.
_Manifest = list[tuple[bytes, tuple[int, int] | bytes | None]]


@dataclass(frozen=True)
class Needs:
    purpose: str
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()


def _describe(tree: bytes, prefix: bytes = b"") -> Iterator[tuple[bytes, tuple[int, int] | bytes | None]]:
    for entry in sorted(os.scandir(os.path.join(tree, prefix)), key=lambda entry: entry.name):
        name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            yield name, None
            yield from _describe(tree, name + b"/")
        elif stat.S_ISLNK(status.st_mode):
            yield name, os.readlink(entry.path)
        else:
            yield name, (status.st_size, status.st_mtime_ns)


class Environment:
    def __init__(self, state: TargetRun, images: Sequence[ImageRecipe], needs: Needs, log: StepLog) -> None:
        """Installed in the first of `images`; the others are for requirements that do not build there."""
        self._state, self._images, self._needs, self._log = state, images, needs, log
        self._entry = self._obtain(verify=False)
        self.packages: dict[str, str] = self._entry.data["packages"]

    def verify(self) -> None:
        """Check every file, which a run with nothing to do need not, and install again if one is damaged."""
        self._entry = self._obtain(verify=True)
        if self._entry.data["packages"] != self.packages:
            raise WheelyardError("an environment in the cache was replaced during the run", "Run again.")

    def link_into(self, folder: Path) -> None:
        """Hard links are as quick for PyTorch as for pytest, and what a step installs stays its own."""
        entry = self._entry
        tree, destination = os.fsencode(entry.folder / BULK), os.fsencode(folder)
        os.mkdir(destination)
        for name, facts in _read_manifest(entry):
            path = os.path.join(destination, name)
            if facts is None:
                os.mkdir(path)
            elif isinstance(facts, bytes):
                os.symlink(facts, path)
            else:
                try:
                    os.link(os.path.join(tree, name), path)
                except OSError:  # a file system with no links, or another one
                    shutil.copy2(os.path.join(tree, name), path)

    def _obtain(self, *, verify: bool) -> Entry:
        needs, index = self._needs, self._state.settings.index
        inputs = {
            "requirements": sorted(set(needs.requirements)),
            "constraints": sorted(needs.constraints),
            "overrides": sorted(needs.overrides),
            "index": index and re.sub(r"//[^/]*@", "//", index),
            "python": self._state.run.locks.lock(self._images[0]).prefixes["python"].digest,
            # An environment on the host points to its Python's folder there, so it cannot serve a container.
            "engine": self._state.run.engine.name,
        }
        key = Key(f"{needs.purpose}-environment", inputs)
        return self._state.obtain(key, self._install, self._damage if verify else None)

    def _damage(self, entry: Entry) -> str | None:
        try:
            whole = _read_manifest(entry) == list(_describe(os.fsencode(entry.folder / BULK)))
        except OSError:
            whole = False
        moved = self._state.run.engine.name == "host" and not (entry.folder / BULK / "bin/python").exists()
        return None if whole and not moved else "its cache entry was damaged"

    def _install(self, folder: Path) -> Product:
        for recipe in self._images[:-1]:
            try:
                return self._install_in(recipe, folder)
            except WheelyardError:
                if "Failed to build" not in self._log.tail():
                    raise
        return self._install_in(self._images[-1], folder)

    def _job(self, image: Image) -> EnvironmentJob:
        settings, needs = self._state.settings, self._needs
        options = ["--no-index"] if self._state.run.downloads.no_index else []
        options += [] if settings.cache or settings.offline else ["--refresh"]
        options += ["--index", settings.index] if settings.index else []
        python = f"{image.prefixes['python']}/bin/python"
        return EnvironmentJob(
            python, [*needs.requirements], [*needs.constraints], [*needs.overrides], options
        )

    def _install_in(self, recipe: ImageRecipe, folder: Path) -> Product:
        run, settings, purpose = self._state.run, self._state.settings, self._needs.purpose
        image = self._state.image(recipe, self._log)
        with run.slots.take(), new_workspace(run, image) as work:
            self._log.status(f"making the {purpose} environment")
            env = secrets(settings.secrets)
            env["UV_CACHE_DIR"] = work.mount(Mount(run.cache.root / "uv", "/wheelyard/uv", writable=True))
            timeout = settings.build.timeout
            work.assign(self._job(image))
            command = work.command("environment", env=env, network=True, timeout=timeout)
            ended = work.execute(command, self._log)
            if ended.code and settings.offline:
                raise offline_error(f"part of the {purpose} environment")
            explain_exit(ended, self._log, work.doing, network=True)
            installed = (work.host / "out/installed.txt").read_text().split()
            shutil.move(work.host / "env", folder / BULK)
        (folder / _MANIFEST).write_bytes(msgspec.msgpack.encode(list(_describe(os.fsencode(folder / BULK)))))
        return Product({"packages": {requirement_name(line): line.partition("==")[2] for line in installed}})


def _read_manifest(entry: Entry) -> _Manifest:
    return msgspec.msgpack.decode((entry.folder / _MANIFEST).read_bytes(), type=_Manifest)
