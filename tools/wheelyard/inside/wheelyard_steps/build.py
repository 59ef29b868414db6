"""Builds an sdist or a wheel."""

from __future__ import annotations

import fnmatch
import json
import os
import shutil
import zipfile
from pathlib import Path

from . import compilers
from .common import StepError, activate, ask, call, elf_files, phase, prepend, run_before, run_path
from .jobs import MORE_REQUIREMENTS_FILE, NEEDS_MORE
from .jobs import BuildJob as Job

__all__ = ["Job", "run"]


def _offer_prefixes(prefixes: list[Path]) -> None:
    """Let every build system find the libraries in these prefixes."""
    prepend("CMAKE_PREFIX_PATH", prefixes)
    prepend("PKG_CONFIG_PATH", (p / folder / "pkgconfig" for p in prefixes for folder in ("lib", "share")))
    prepend("LIBRARY_PATH", (prefix / "lib" for prefix in prefixes))
    for variable in ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        prepend(variable, (prefix / "include" for prefix in prefixes))


def _config_settings(work: Path, job: Job) -> dict[str, str | list[str]]:
    """Backends that would build in a folder with a random name get a fixed one, or no object would hit."""
    os.environ.setdefault("SKBUILD_BUILD_DIR", str(work / "build"))
    fixed = {"build-dir": str(work / "build")} if job.backend == "mesonpy" else {}
    return {**({} if "builddir" in job.config_settings else fixed), **job.config_settings}


def _keep_needed_libraries(work: Path, wheel: Path, not_bundled: list[str]) -> None:
    """Save the libraries that the wheel needs from this folder, which the repair step will not see."""
    unpacked, kept = work / "unpacked", work / "out/libraries"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(
            unpacked, [name for name in archive.namelist() if not name.endswith((".py", ".pyi"))]
        )
    pending = list(elf_files(unpacked.rglob("*")))
    present = {library.name for library in pending}
    usual = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), f"{work}/prefix/lib", f"{work}/prefix/lib64"]
    while pending:
        library = pending.pop()
        folders = [entry.replace("$ORIGIN", str(library.parent)) for entry in run_path(library)] + usual
        for name in set(ask("patchelf", "--print-needed", library).split()) - present:
            present.add(name)
            candidates = (Path(folder, name) for folder in folders if folder.startswith(f"{work}/"))
            found = next((path for path in candidates if path.is_file()), None)
            if found and not any(fnmatch.fnmatch(name, pattern) for pattern in not_bundled):
                kept.mkdir(exist_ok=True)
                shutil.copy(found, kept / Path(name).name)
                pending.append(found)


def run(work: Path, job: Job) -> None:
    package = work / job.package
    activate(work, job.env)
    os.environ["PREFIX"] = str(work / "prefix")
    prepend("PATH", [work / "prefix/bin"])
    _offer_prefixes(
        [work / "prefix", *(Path(job.prefixes[name]) for name in {"packages"} & set(job.prefixes))]
    )
    compilers.set_up(work, job)
    run_before(work, job.before, package)
    compilers.list_headers(work)
    order = {
        "kind": job.kind,
        "backend": job.backend,
        "path": job.backend_path,
        "settings": _config_settings(work, job),
        "installed": job.installed_for_backend,
        "answer": str(work / MORE_REQUIREMENTS_FILE),
        "needs_more": NEEDS_MORE,
        "out": str(work / "out"),
    }
    if job.shell:
        os.chdir(package)
        os.execvp(job.shell[0], job.shell)
    phase(work, f"building the {job.kind} with {job.backend}")
    call([work / "env/bin/python", Path(__file__).with_name("backend.py"), json.dumps(order)], package)
    made = list((work / "out").glob("*.whl" if job.kind == "wheel" else "*.tar.gz"))
    if len(made) != 1:
        raise StepError(f"{job.backend} made {len(made)} {job.kind} files, where one was expected")
    if job.kind == "wheel":
        _keep_needed_libraries(work, made[0], job.not_bundled)
        compilers.summarize(work, job)
