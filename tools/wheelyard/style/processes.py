"""Running a tool's program."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelyard.base.errors import WheelyardError
from wheelyard.base.places import cache_folder
from wheelyard.base.process import announce
from wheelyard.style.fetch import ensure_installed
from wheelyard.style.tools import Tool

TIME_LIMIT = 600
# Variables that would change a fetched tool's verdict behind the cache's back.
_INFLUENCES = ("PYTHON", "RUFF_", "SHELLCHECK_", "BUILDIFIER_", "ZIZMOR_", "TOMBI_", "SHFMT_")
_COLOUR_SWITCHES = ("FORCE_COLOR", "CLICOLOR_FORCE")
_STACK = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)*|Stack backtrace:(?:\n .*)*")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class ToolBroke(WheelyardError):
    """The program could not be started, or had to be stopped."""


class Output(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        return _COLOURS.sub("", os.fsdecode(self.stdout + b"\n" + self.stderr)).strip()

    def explain(self) -> str:
        ending = f"was killed by signal {-self.code}" if self.code < 0 else f"exited with {self.code}"
        # A tool's own stack tells its user nothing. What stands before and after it does.
        lines = _STACK.sub("", self.text).strip().splitlines()
        if len(lines) > 16:
            lines = [*lines[:6], "...", *lines[-9:]]
        return "\n".join([ending, *(f"    {line[:500]}" for line in lines)])


class Processes:
    """Runs programs from any thread, and can end all that it started."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._programs: dict[str, Path] = {}
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self._fetching = threading.Lock()
        self._stopped = False

    def prepare(self, tool: Tool) -> None:
        if tool.source and tool.name not in self._programs:
            # One at a time: finding uv goes through `sysconfig`, which is not thread-safe before Python 3.12.
            with self._fetching:
                self._programs[tool.name] = ensure_installed(tool.source)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for process in self._running:
                _kill(process)

    def run(self, tool: Tool, command: Sequence[str], stdin: bytes = b"") -> Output:
        self.prepare(tool)
        process = self._start(tool, command)
        try:
            stdout, stderr = process.communicate(stdin, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            _kill(process)
            process.communicate()
            raise ToolBroke(f"was stopped after {TIME_LIMIT} s") from None
        finally:
            with self._lock:
                self._running.discard(process)
        return Output(process.returncode, stdout, stderr)

    def _start(self, tool: Tool, command: Sequence[str]) -> subprocess.Popen[bytes]:
        program, *arguments = command
        if tool.source and "/" not in program:
            # Never whatever PATH has under the same name.
            program = str(self._programs[tool.name] / program)
        with self._lock:
            if self._stopped:
                raise ToolBroke("was interrupted")
            try:
                announce(command)
                process = subprocess.Popen(
                    [program, *arguments],
                    cwd=self._root,
                    env=self._environment(tool),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                remedy = "Install it, or give the tool `pypi` or `conda` packages in the settings."
                if tool.source:
                    remedy = f"Check the command, or remove {cache_folder() / 'style'} to fetch it anew."
                raise ToolBroke(f"cannot start `{command[0]}`: {error.strerror}", remedy) from error
            self._running.add(process)
        return process

    def _environment(self, tool: Tool) -> dict[str, str]:
        dropped = _COLOUR_SWITCHES + _INFLUENCES if tool.source else _COLOUR_SWITCHES
        environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        environment |= {"NO_COLOR": "1", "PWD": str(self._root)}
        if not tool.source:
            return environment | {"PYTHONDONTWRITEBYTECODE": "1"}
        return environment | {
            "PATH": f"{self._programs[tool.name]}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "PYTHONUTF8": "1",
            "PYTHONPYCACHEPREFIX": str(cache_folder() / "style" / "bytecode"),
            # Schemas that an editor has downloaded would change the order that tombi gives to keys.
            "TOMBI_CACHE_HOME": str(cache_folder() / "style" / "tombi"),
        }


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
