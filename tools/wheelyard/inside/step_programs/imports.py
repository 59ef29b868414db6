"""Tries the wheel as a user gets it: with its own requirements, and with nothing that the tests bring."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.metadata
import json
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..messages.import_job import Attempt, ImportJob
from . import installed
from .answers import report
from .common import activate, ask, elf_files, phase
from .device_errors import lacks_driver_library, vendors_reported_missing
from .emulation import current_emulation

_SCRIPT_GROUPS = ("console_scripts", "gui_scripts")
_RUNNER = Path(__file__).parent.parent / "test_runner"


@dataclass(frozen=True)
class _Planned:
    kind: str  # "module", "entry point" or "library"
    subject: str
    path: str  # in the wheel
    # Only another package calls on it, which brings whatever else it imports.
    is_plugin: bool = False


def _path_of(module: str, names: Sequence[str]) -> str:
    stem = module.replace(".", "/")
    return next((name for name in names if name.startswith((f"{stem}/__init__.", f"{stem}."))), stem)


def _extension_name(name: str, file: Path) -> str | None:
    emulation = current_emulation()
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        if emulation:
            suffix = suffix.replace(os.uname().machine, emulation.machine)
        parts = name.removesuffix(suffix).removesuffix("/__init__").split("/")
        if name.endswith(suffix) and all(part.isidentifier() for part in parts):
            is_module = re.search(rb"Py(Init|ModExport)_%b\0" % parts[-1].encode(), file.read_bytes())
            return ".".join(parts) if is_module else None
    return None


def _plan(site: Path, job: ImportJob) -> Iterator[_Planned]:
    (distribution,) = importlib.metadata.distributions(name=job.distribution, path=[str(site)])
    names = sorted(str(file) for file in distribution.files or ())
    for package in job.packages:
        yield _Planned("module", package, _path_of(package, names))
    libraries = []
    for file in elf_files(site / name for name in names if name.endswith(".so") or ".so." in name):
        name = os.path.relpath(file, site)
        module = _extension_name(name, file)
        if module is None:
            libraries.append(_Planned("library", str(file), name))
        elif module not in job.packages:
            yield _Planned("module", module, name, is_plugin=bool({"test", "tests"} & set(module.split("."))))
    for point in distribution.entry_points:
        if point.pattern.match(point.value) and not point.extras:
            is_plugin = point.group not in _SCRIPT_GROUPS
            yield _Planned("entry point", point.value, _path_of(point.module, names), is_plugin)
    yield from libraries


def _run_attempts(work: Path, job: ImportJob, plan: Sequence[_Planned]) -> dict[int, dict[str, Any]]:
    """Try each import, and return the outcomes. After a crash, the rest are tried in a new process."""
    outcomes: dict[int, dict[str, Any]] = {}
    plan_file, journal = work / "tmp/plan.json", work / "tmp/journal.jsonl"
    script = Path(__file__).with_name("attempts.py")
    while left := [(n, each.kind, each.subject) for n, each in enumerate(plan) if n not in outcomes]:
        plan_file.write_text(json.dumps({"external": job.external_packages, "attempts": left}))
        journal.write_text("")
        subprocess.run(
            [work / "env/bin/python", "-I", "-X", "faulthandler", script, plan_file, journal],
            cwd=work / "home",
        )
        notes = [json.loads(line) for line in journal.read_text().splitlines()]
        outcomes |= {note["number"]: note for note in notes if "number" in note}
        if not notes:
            outcomes |= {n: {"error": "the process died before it got this far"} for n, _, _ in left}
    return outcomes


def _hide_what_requirements_provide(work: Path, site: Path) -> None:
    """Hide the image's vendor libraries that a requirement also provides, so that the wheel must find them
    there.
    """
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    if not folders:
        return
    provided = {path.name for path in site.rglob("lib*.so*")}
    kept = work / "image-libraries"
    kept.mkdir()
    for library in (path for folder in folders for path in folder.glob("lib*.so*")):
        if library.name not in provided and not os.path.lexists(kept / library.name):
            (kept / library.name).symlink_to(library)
    os.environ["LD_LIBRARY_PATH"] = str(kept)


def _lacks_driver(outcomes: dict[int, dict[str, Any]]) -> set[int]:
    return {number for number, outcome in outcomes.items() if lacks_driver_library(outcome.get("chain", ()))}


@functools.cache
def _has_device(work: Path, vendor: str, oldest_cuda_driver: int) -> bool:
    """Ask the vendor's driver, in the environment in which the imports ran."""
    answer = json.loads(ask(work / "env/bin/python", _RUNNER, "devices", vendor))
    print(f"the {vendor} driver's answer: {answer}")
    is_too_old = vendor == "cuda" and answer.get("version", 0) < oldest_cuda_driver
    return bool(answer["devices"]) and not is_too_old


def _judge(work: Path, planned: _Planned, outcome: dict[str, Any], job: ImportJob) -> tuple[str, bool]:
    """Return the error that counts against the wheel, if any, and whether only a GPU was missing."""
    error, missing = outcome.get("error", ""), outcome.get("missing")
    own = {package.partition(".")[0] for package in job.packages}
    if planned.is_plugin and missing and missing.partition(".")[0] not in own:
        return "", False
    vendors = vendors_reported_missing(outcome.get("chain", ())) if job.is_gpu_variant else set()
    if vendors and not any(_has_device(work, vendor, job.oldest_cuda_driver) for vendor in sorted(vendors)):
        return "", True
    return error, False


def run(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = ImportJob(**fields)
    activate(work, {})
    installed.install(work, job.wheel)
    phase(work, "importing the wheel with only its own requirements")
    site = installed.site_packages(work)
    _hide_what_requirements_provide(work, site)
    installed.preload_sanitizers(job.sanitizers)
    drivers = [path for folder in job.driver_folders if (path := Path(folder, "libcuda.so.1")).is_file()]
    if drivers:
        installed.offer_driver(work, drivers[0])
    plan = list(_plan(site, job))
    outcomes = _run_attempts(work, job, plan)
    stubbed = set()
    if job.driver_stub and not drivers and (stubbed := _lacks_driver(outcomes)):
        print("trying again with the driver's stub, which loads and finds no device", flush=True)
        installed.offer_driver(work, job.driver_stub)
        outcomes = _run_attempts(work, job, plan)

    attempts = []
    seen: set[str] = set()
    checked = None
    for number, planned in enumerate(plan):
        error, lacked_gpu = _judge(work, planned, outcomes[number], job)
        borrowed = []
        if (mapped := set(outcomes[number].get("mapped", ()))) and mapped != checked:
            checked = mapped
            borrowed = [name for name in installed.borrowed_libraries(mapped) if name not in seen]
            seen.update(borrowed)
        print(f"{planned.kind} {planned.path}: {outcomes[number].get('error', 'ok')}")
        needs_driver = lacked_gpu or number in stubbed
        needs_gil = outcomes[number].get("needs_gil", "")
        attempts.append(
            Attempt(planned.kind, planned.subject, planned.path, error, needs_driver, borrowed, needs_gil)
        )
    report(work, attempts=attempts)
