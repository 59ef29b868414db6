from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .jobs import PHASE_FILE


class StepError(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def phase(work: Path, doing: str) -> None:
    print(f"== {doing}", flush=True)
    (work / PHASE_FILE).write_text(doing)


def call(argv: Sequence[str | Path], folder: Path | None = None) -> None:
    code = subprocess.run(argv, cwd=folder).returncode
    if code:
        ending = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
        raise StepError(f"{Path(argv[0]).name} {ending}", code if code > 0 else 128 - code)


def ask(*argv: str | Path) -> str:
    return subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout.strip()


def prepend(variable: str, values: Iterable[str | Path], separator: str = os.pathsep) -> None:
    if joined := separator.join(filter(None, [*map(str, values), os.environ.get(variable)])):
        os.environ[variable] = joined


def activate(work: Path, env: dict[str, str]) -> None:
    """Apply the settings' variables, and put the step's own Python environment first."""
    for name, value in env.items():
        if name == "PATH":
            prepend(name, [value])
        else:
            os.environ[name] = value
    os.environ["VIRTUAL_ENV"] = str(work / "env")
    prepend("PATH", [work / "env/bin"])


def run_before(work: Path, commands: Sequence[str], folder: Path) -> None:
    for command in commands:
        phase(work, f"running `{command}`")
        call(["sh", "-ec", command], folder)


def elf_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The shared libraries and programs among `paths`."""
    for path in paths:
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                header = stream.read(20)
            is_gpu_code = header[18:20] in (b"\xbe\0", b"\xe0\0")
            if header[:4] == b"\x7fELF" and header[16:18] in (b"\2\0", b"\3\0") and not is_gpu_code:
                yield path


def run_path(library: Path) -> list[str]:
    return [entry for entry in ask("patchelf", "--print-rpath", library).split(":") if entry]
