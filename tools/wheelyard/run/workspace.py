"""An empty working folder at a fixed path, in which one of the programs of `inside/` runs once."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelyard.engines.gpus import Gpu
from wheelyard.engines.protocol import Command, Exit, Image, Mount
from wheelyard.errors import UsageError
from wheelyard.files import sha256_file, sha256_json
from wheelyard.inside.wheelyard_steps.jobs import FIXED_WORK, JOB_FILE, PHASE_FILE
from wheelyard.places import inside_folder
from wheelyard.run.cache import discard
from wheelyard.run.context import Run, TargetRun
from wheelyard.run.logs import StepLog
from wheelyard.run.standby import Standby

_START = "import sys; sys.path.append(sys.argv[1]); import wheelyard_steps.main as m; m.main(*sys.argv[2:])"


@functools.cache
def code_digest(*folders: str) -> str:
    """Of the parts of wheelyard that decide a step's result, so that an upgrade reruns it."""
    package = inside_folder().parent
    paths = [
        path for folder in folders for path in (package / folder).iterdir() if path.suffix in (".py", ".sh")
    ]
    return sha256_json({str(path.relative_to(package)): sha256_file(path) for path in paths})[:20]


def secrets(names: Sequence[str]) -> dict[str, str]:
    if missing := [name for name in names if name not in os.environ]:
        raise UsageError(
            f"`secrets` names {', '.join(missing)}, which is not set", "Export it, even if empty."
        )
    return {name: os.environ[name] for name in names}


class Workspace:
    def __init__(self, run: Run, image: Image, host: Path) -> None:
        self._run = run
        self._image = image
        self._standby: Standby | None = None
        self._mounts: list[Mount] = []
        self.host = host
        self.path = self.mount(Mount(host, FIXED_WORK, writable=True))
        self.inside = f"{self.path}/inside"
        shutil.copytree(
            inside_folder(),
            host / "inside",
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copyfile,
        )
        for name in ("home", "tmp", "out", "given"):
            (host / name).mkdir()

    def give(self, file: Path, name: str) -> str:
        """Copy a file in. An engine is only sure to see the cache, so little else is mounted."""
        shutil.copyfile(file, self.host / "given" / name)
        return f"{self.path}/given/{name}"

    def _reach(self, mount: Mount) -> str:
        return self.give(mount.host, Path(mount.inside).name) if mount.host.is_file() else self.mount(mount)

    def mount(self, mount: Mount) -> str:
        if mount.writable:
            mount.host.mkdir(parents=True, exist_ok=True)
        if mount not in self._mounts:
            self._mounts.append(mount)
        return self._run.engine.locate(mount)

    def command(
        self,
        step: str,
        *,
        env: Mapping[str, str] | None = None,
        network: bool = False,
        gpus: Sequence[Gpu] = (),
        timeout: float | None = None,
    ) -> Command:
        variables = {"HOME": f"{self.path}/home", "TMPDIR": f"{self.path}/tmp", "PYTHONUNBUFFERED": "1"}
        variables |= {"USER": "wheelyard", "LOGNAME": "wheelyard"}  # the caller has no account in the image
        # Above the working folder on the host there may be some other repository.
        variables["GIT_CEILING_DIRECTORIES"] = self.path
        network = network and not self._run.settings.offline
        variables |= self._run.downloads.env(self._reach) if network else {"UV_OFFLINE": "1"}
        python = f"{self._image.prefixes['python']}/bin/python"
        argv = [python, "-I", "-B", "-u", "-c", _START, self.inside, step]
        variables |= env or {}
        return Command(self._image, argv, self.path, variables, tuple(self._mounts), network, gpus, timeout)

    def assign(self, job: Any) -> None:
        (self.host / JOB_FILE).write_text(json.dumps(dataclasses.asdict(job)))

    def stand_by(self, command: Command, delay: float) -> None:
        """Start the program early. It is used only if the step then asks for the very same command."""
        self._standby = Standby(self._run.engine, command, self.host, delay)

    def execute(self, command: Command, log: StepLog) -> Exit:
        if self._standby and self._standby.command == command and (ended := self._standby.proceed(log)):
            return ended
        return self._run.engine.run(command, log)

    def close(self) -> None:
        if self._standby:
            self._standby.dismiss()
        with contextlib.suppress(RuntimeError):  # an interrupted run has gone, and taken its folders along
            self._run.chores.submit(discard, self.host)

    @property
    def doing(self) -> str:
        """What the step was doing when it ended."""
        path = self.host / PHASE_FILE
        return (path.read_text() if path.is_file() else "") or "starting the step"

    def collect(self, folder: Path) -> None:
        for path in (self.host / "out").iterdir():
            shutil.move(path, folder / path.name)


def new_workspace(run: Run, image: Image) -> contextlib.closing[Workspace]:
    return contextlib.closing(Workspace(run, image, Path(tempfile.mkdtemp(prefix="", dir=run.scratch))))


def workspace(state: TargetRun, step: str, image: Image) -> contextlib.closing[Workspace]:
    """The one that was made ahead for this step, or a new one."""
    work = state.ahead.pop(step, None)
    return contextlib.closing(work) if work else new_workspace(state.run, image)
