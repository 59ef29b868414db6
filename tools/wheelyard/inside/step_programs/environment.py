"""Resolves requirements to exact releases, and installs those in a Python environment that can be moved."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..messages.jobs import FOREIGN_MARK, InstallJob, ResolveJob
from .answers import report
from .common import ask, call, phase

# One requirement a line, whatever the user's uv.toml would add.
_PLAIN_OUTPUT = (
    "--no-header",
    "--no-annotate",
    "--no-generate-hashes",
    "--no-universal",
    "--no-emit-index-url",
    "--no-emit-find-links",
)


def _write_lines(path: Path, lines: list[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines))
    return path.name


def resolve(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = ResolveJob(**fields)
    phase(work, f"resolving {', '.join(job.requirements)}")
    command = [
        "uv",
        "pip",
        "compile",
        "--python",
        job.python,
        *_PLAIN_OUTPUT,
        *job.platform_options,
        *job.uv_options,
    ]
    if job.constraints:
        command += ["--constraints", _write_lines(work / "constraints.txt", job.constraints)]
    if job.overrides:
        command += ["--overrides", _write_lines(work / "overrides.txt", job.overrides)]
    requirements = _write_lines(work / "requirements.txt", job.requirements)
    call([*command, "--output-file", "pins.txt", requirements])
    report(work, pins=[line for line in (work / "pins.txt").read_text().splitlines() if line.strip()])


def install(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = InstallJob(**fields)
    phase(work, f"installing {', '.join(job.pins) or 'nothing'}")
    call(["uv", "venv", "--quiet", "--relocatable", "--no-project", "--python", job.python, "env"])
    if job.pins:
        options = ["--no-deps", "--link-mode=copy", *job.platform_options, *job.uv_options]
        pins = _write_lines(work / "pins.txt", job.pins)
        call(["uv", "pip", "install", "--python", "env", *options, "--requirements", pins])
        # Packages' own tests are half of what there is to compile, and pytest would not use their bytecode.
        ask("env/bin/python", "-I", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", "env/lib")
    if job.platform_options:
        (work / "env" / FOREIGN_MARK).touch()
    listed = json.loads(ask("uv", "pip", "list", "--python", "env", "--format=json") or "[]")
    report(work, versions={package["name"]: package["version"] for package in listed})
