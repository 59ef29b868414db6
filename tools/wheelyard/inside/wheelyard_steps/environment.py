"""Makes a Python environment that can be moved, and lists what it holds."""

from __future__ import annotations

from pathlib import Path

from .common import ask, call, phase
from .jobs import EnvironmentJob as Job

__all__ = ["Job", "run"]


def run(work: Path, job: Job) -> None:
    phase(work, f"installing {', '.join(job.requirements) or 'nothing'}")
    call(["uv", "venv", "--quiet", "--relocatable", "--no-project", "--python", job.python, "env"])
    files = {"requirements": job.requirements, "constraints": job.constraints, "overrides": job.overrides}
    options = list(job.options)
    for name, lines in files.items():
        if lines:
            (work / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
            options += [f"--{name}", f"{name}.txt"]
    if job.requirements:
        call(["uv", "pip", "install", "--python", "env", "--link-mode=copy", *options])
        # Packages' own tests are half of what there is to compile, and pytest would not use their bytecode.
        ask("env/bin/python", "-I", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", "env/lib")
    (work / "out/installed.txt").write_text(ask("uv", "pip", "list", "--python", "env", "--format=freeze"))
