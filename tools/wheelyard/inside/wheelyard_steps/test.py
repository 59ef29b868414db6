"""The programs of the test step: one asks the GPU driver, one runs the tests, and one looks back on them."""

from __future__ import annotations

import json
import os
import shlex
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import installed
from .common import activate, ask, elf_files, hand_over, phase, prepend, run_before
from .jobs import AFTERMATH_FILE, DEVICES_FILE, OPENED_FILE, TESTS_BEGAN_FILE, Aftermath, ProbeJob, TestJob

_NOTES_FILE = "notes.txt"
_LIBRARY = Path(__file__).parent.parent


def probe(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = ProbeJob(**fields)
    activate(work, job.env)
    phase(work, "asking the GPU driver for its devices")
    answer = ask(work / "env/bin/python", _LIBRARY / "wheelyard_runner", "devices", job.vendor)
    print(answer)
    (work / DEVICES_FILE).write_text(answer)


def _watch_python(work: Path, job: TestJob) -> None:
    arguments = (str(work / _NOTES_FILE), job.watched_modules, job.vendor)
    (installed.site_packages(work) / "_wheelyard_witness.pth").write_text(
        f"import sys; sys.path.append({str(_LIBRARY)!a}); "
        f"import wheelyard_runner.witness as witness; witness.install{arguments!a}\n"
    )


def _watch_programs(work: Path, job: TestJob) -> None:
    """A wheel's native programs start no Python, so a script in front of each notes its use."""
    with zipfile.ZipFile(job.wheel) as archive:
        names = [Path(name).name for name in archive.namelist() if ".data/scripts/" in name]
    folder, notes = work / "watched", shlex.quote(str(work / _NOTES_FILE))
    folder.mkdir()
    for program in elf_files(work / "env/bin" / name for name in names):
        script = folder / program.name
        script.write_text(f'#!/bin/sh\necho used program >>{notes}\nexec {shlex.quote(str(program))} "$@"\n')
        script.chmod(0o755)
    prepend("PATH", [folder])


def run(work: Path, fields: dict[str, Any], shell: list[str] | None) -> None:
    job = TestJob(**fields)
    (work / job.folder).mkdir(parents=True, exist_ok=True)
    activate(work, job.env)
    installed.install(work, job.wheel)
    run_before(work, job.before, work / job.folder)
    changed = installed.changed_files(work, job.wheel) if job.before else []
    (work / _NOTES_FILE).write_text("".join(f"changed {name}\n" for name in changed))
    installed.preload_sanitizers(job.sanitizers)
    if job.driver_stub:
        installed.offer_driver(work, job.driver_stub)
    _watch_python(work, job)
    if job.is_command:
        _watch_programs(work, job)
    phase(work, "running the tests")
    (work / TESTS_BEGAN_FILE).touch()
    if not shell:  # whose output is the user's own
        print(f"$ {shlex.join(job.argv)}", flush=True)
    hand_over(shell or job.argv, work / job.folder)


def look_back(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = TestJob(**fields)
    phase(work, "checking what the tests used")
    notes = [line.partition(" ") for line in (work / _NOTES_FILE).read_text(errors="replace").splitlines()]

    def noted(wanted: str) -> list[str]:
        return sorted({text for kind, _, text in notes if kind == wanted})

    aftermath = Aftermath(
        changed=sorted({*noted("changed"), *installed.changed_files(work, job.wheel)}),
        used_wheel=bool(noted("used")),
        strays=noted("stray"),
        borrowed=installed.borrowed_libraries(noted("mapped")),
        opened_device=os.path.exists(work / OPENED_FILE),
    )
    (work / AFTERMATH_FILE).write_text(json.dumps(asdict(aftermath)))
