"""A sandbox as one step sees it: an empty folder to put files in, run a program in, and get files from."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelyard.base.errors import BrokenClaim, UsageError
from wheelyard.base.files import sha256_json
from wheelyard.base.logs import StepLog
from wheelyard.base.machine import FarMachine
from wheelyard.base.places import inside_folder
from wheelyard.engines.diagnosis import BUILD_SETTINGS, SettingNames, explain_exit
from wheelyard.engines.network import NetworkSettings
from wheelyard.engines.protocol import Command, Content, Exit, Sandbox
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_steps.jobs import ERROR_FILE, JOB_FILE, PHASE_FILE, SYSTEM_FILE, Guest
from wheelyard.run.steps.files import File, Folder

LIBRARY_FOLDER = "inside"  # on the path of the programs, so a step may put more packages there
_START = "import sys; sys.path.append(sys.argv[1]); import wheelyard_steps.main as m; m.main(sys.argv[2])"


class ShellEnded(Exception):
    """Under `wheelyard shell`, the user's shell took the program's place, so the step has no result."""

    def __init__(self, code: int) -> None:
        self.code = code


@dataclass(frozen=True)
class Allowance:
    """What the executor grants a step's program. None of it is part of a key."""

    sandbox: Sandbox
    python: str  # the image's own, which runs the programs
    network: NetworkSettings | None  # none if the sandbox is cut off
    jobs: int
    timeout: float | None
    variables: Mapping[str, str]  # what a shell needs of the terminal
    installed: Mapping[str, str] = field(default_factory=dict)  # the versions in `env`
    shell: Sequence[str] | None = None
    guest: Guest | None = None


def read_secrets(names: Sequence[str]) -> tuple[tuple[str, str], ...]:
    if missing := [name for name in names if name not in os.environ]:
        raise UsageError(
            f"`secrets` names {', '.join(missing)}, which is not set", "Export it, even if empty."
        )
    return tuple((name, os.environ[name]) for name in names)


class StepSandbox:
    def __init__(self, log: StepLog, scratch: Path, allowance: Allowance | None) -> None:
        """A step that runs no program has no allowance, and uses only the log."""
        self.log = log
        self._scratch = scratch
        self._allowance = allowance
        self._numbers = itertools.count()

    @property
    def allowance(self) -> Allowance:
        assert self._allowance, "only a step whose inputs are SandboxInputs has a sandbox"
        return self._allowance

    @property
    def folder(self) -> str:
        return self.allowance.sandbox.folder

    @property
    def has_network(self) -> bool:
        return self.allowance.sandbox.has_network

    @property
    def machine(self) -> FarMachine | None:
        return self.allowance.sandbox.machine

    def locate(self, volume: Volume) -> str:
        return self.allowance.sandbox.locate(volume)

    def put(self, name: str, content: Content | bytes) -> str:
        """Gives its path, as the program sees it."""
        self.allowance.sandbox.put(name, content)
        return f"{self.folder}/{name}"

    def put_package(self, folder: Path) -> None:
        """Give the programs a package of pure Python that wheelyard itself has."""
        self.put(f"{LIBRARY_FOLDER}/{folder.name}", Folder(folder.name, folder))

    def run(
        self, program: str, job: Any, env: Mapping[str, str] | None = None, *, or_shell: bool = False
    ) -> Exit:
        """Run a function of `inside/wheelyard_steps`, such as `build.run`, on a dataclass of its jobs.

        With `or_shell`, this is the step's main program, which ends in the user's shell if one was asked for.
        """
        allowance = self.allowance
        shell = allowance.shell if or_shell else None
        guest = dataclasses.asdict(allowance.guest) if allowance.guest else None
        self.put_package(inside_folder() / "wheelyard_steps")
        self.put(
            JOB_FILE, json.dumps({"job": dataclasses.asdict(job), "shell": shell, "guest": guest}).encode()
        )
        argv = [allowance.python, "-I", "-u", "-c", _START, f"{self.folder}/{LIBRARY_FOLDER}", program]
        variables = {**self._own_variables(), **allowance.variables, **(env or {})}
        if shell:
            raise ShellEnded(allowance.sandbox.interact(Command(argv, variables)))
        return allowance.sandbox.run(Command(argv, variables, allowance.timeout), self.log)

    def check(self, ended: Exit, settings: SettingNames = BUILD_SETTINGS, *, downloads: bool = True) -> None:
        """Raise the error that fits the program's exit, unless it succeeded.

        With `downloads` false, a failure to reach the network is the project's and not this machine's.
        """
        if ended.code == 0 and not ended.timed_out:
            return
        if known := self.read(ERROR_FILE):
            error = json.loads(known)
            raise BrokenClaim(error["claim"], error["cause"], error["remedy"])
        doing = self.read(PHASE_FILE) or "starting the step"
        has_network = self.allowance.network is not None
        explain_exit(ended, self.log, doing, network=has_network and downloads, settings=settings)

    def get(self, name: str, new_name: str) -> Folder:
        """Take a folder out of the sandbox. It is empty if the program made none."""
        folder = Folder(new_name, self._new_path())
        if not self.allowance.sandbox.get(name, folder.path):
            folder.path.mkdir()
        return folder

    def read(self, name: str) -> str | None:
        """Take a small file out of the sandbox, as text. None if the program wrote none."""
        path = self._new_path()
        if not self.allowance.sandbox.get(name, path):
            return None
        return path.read_text(errors="replace")

    def system_packages(self) -> str:
        """A digest of the list that the program noted. The list itself goes to the log."""
        packages = sorted(line.replace("\t", "=") for line in (self.read(SYSTEM_FILE) or "").splitlines())
        if not packages:
            return ""
        self.log.line(f"system packages: {' '.join(packages)}")
        return sha256_json(packages)[:20]

    def new_file(self, name: str, content: bytes) -> File:
        """For a result's file that the step itself made, and not its program."""
        file = File(name, self._new_path())
        file.path.write_bytes(content)
        return file

    def new_folder(self, name: str) -> Folder:
        folder = Folder(name, self._new_path())
        folder.path.mkdir()
        return folder

    def _new_path(self) -> Path:
        return self._scratch / str(next(self._numbers))

    def _own_variables(self) -> dict[str, str]:
        variables = {
            "HOME": f"{self.folder}/home",
            "TMPDIR": f"{self.folder}/tmp",
            "PYTHONUNBUFFERED": "1",
            # The caller has no account in the image.
            "USER": "wheelyard",
            "LOGNAME": "wheelyard",
            # Above the working folder on the host there may be some other repository.
            "GIT_CEILING_DIRECTORIES": self.folder,
        }
        network = self.allowance.network
        if network is None:
            return variables | {"UV_OFFLINE": "1"}
        for name, path in network.files.items():
            self.put(f"network/{name}", path.read_bytes())  # as bytes, which no machine keeps
        return variables | network.env(f"{self.folder}/network", self.locate)
