"""Makes a built wheel fit to ship: its final name, no build paths, no symbols, and its libraries bundled."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import sys
import zipfile
from pathlib import Path

from . import deflate_cache
from .common import StepError, call, elf_files, phase, prepend, run_path
from .jobs import RepairJob as Job

__all__ = ["Job", "run"]
_EPOCH = (1980, 1, 1, 0, 0, 0)


def _unpack(wheel: Path, tree: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.filename.startswith("/") or ".." in member.filename.split("/"):
                raise StepError(f"the wheel has a member outside its folder: {member.filename}")
            if not member.is_dir():
                Path(archive.extract(member, tree)).chmod(
                    0o755 if member.external_attr >> 16 & 0o100 else 0o644
                )


def _rename(tree: Path, name: str, version: str, stem: str) -> None:
    found = list(tree.glob("*.dist-info"))
    if len(found) != 1:
        raise StepError(f"the wheel has {len(found)} .dist-info folders, where one was expected")
    metadata = (found[0] / "METADATA").read_bytes()
    for header, value in ((b"Name", name), (b"Version", version)):
        metadata = re.sub(
            rb"(?m)^%b:[^\r\n]*" % header, b"%b: %b" % (header, value.encode()), metadata, count=1
        )
    (found[0] / "METADATA").write_bytes(metadata)
    for old in (found[0], found[0].with_suffix(".data")):
        if old.is_dir():
            old.rename(tree / f"{stem}{old.suffix}")


def _pack(tree: Path, wheel: Path, stem: str, compression: int) -> None:
    """Write the same bytes for the same files, whenever and wherever they were built."""
    record_name = f"{stem}.dist-info/RECORD"
    names = {path.relative_to(tree).as_posix() for path in tree.rglob("*") if path.is_file()} - {record_name}
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:

        def add(name: str, content: bytes, mode: int) -> None:
            member = zipfile.ZipInfo(name, _EPOCH)
            member.external_attr = mode << 16
            archive.writestr(member, content, compression)

        for name in sorted(names, key=lambda name: (name.startswith(f"{stem}.dist-info/"), name)):
            content = (tree / name).read_bytes()
            add(name, content, (tree / name).stat().st_mode)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            rows.writerow((name, f"sha256={digest}", len(content)))
        rows.writerow((record_name, "", ""))
        add(record_name, record.getvalue().encode(), 0o100644)


def _clean(library: Path, strip: bool) -> list[str]:
    """Drop the absolute folders from its run path, and give them back, for auditwheel to search."""
    entries = run_path(library)
    relative = [entry for entry in entries if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    # A library that was bundled from another wheel has been through patchelf, and strip would break it.
    if strip and not re.search(r"-[0-9a-f]{8}\.so", library.name):
        call(["strip", "--strip-unneeded", library])
    if relative != entries:
        change = ["--force-rpath", "--set-rpath", ":".join(relative)] if relative else ["--remove-rpath"]
        call(["patchelf", *change, library])
    return [entry for entry in entries if entry.startswith("/")]


def _auditwheel(work: Path, job: Job, wheel: Path) -> None:
    sys.path[:0] = map(str, work.glob("env/lib/python*/site-packages"))
    from auditwheel.main import main

    policy = [] if job.policy == "auto" else ["--plat", job.policy, "--only-plat"]
    excluded = [f"--exclude={pattern}" for pattern in job.not_bundled]
    sys.argv = ["auditwheel", "repair", *policy, *excluded, "--wheel-dir", str(work / "out"), str(wheel)]
    try:
        failed = main()
    except ValueError as error:
        raise StepError(
            f"{error}\nProvide it through `build.conda` or `build.system`, or name it in `external`."
        ) from None
    if failed:
        raise StepError("auditwheel could not repair the wheel")


def run(work: Path, job: Job) -> None:
    phase(work, "repairing the wheel")
    if job.cache:
        deflate_cache.install(Path(job.cache, "deflate"))
    (built,) = Path(job.built).glob("*.whl")
    tree = work / "tree"
    stem = f"{re.sub(r'[-_.]+', '_', job.name).lower()}-{job.version}"
    name = "-".join((stem, *built.name.split("-")[2:]))
    _unpack(built, tree)
    _rename(tree, job.name, job.version, stem)
    libraries = list(elf_files(sorted(tree.rglob("*"))))
    searched = [folder for library in libraries for folder in _clean(library, job.strip)]
    if not libraries or name.endswith("-any.whl"):  # the audit says whether that is right
        _pack(tree, work / "out" / name, stem, zipfile.ZIP_DEFLATED)
        return
    _pack(tree, work / name, stem, zipfile.ZIP_STORED)
    prefixes = [job.prefixes[name] for name in ("packages", "gcc") if name in job.prefixes]
    toolkits = [Path(os.environ[name]) for name in ("CUDA_HOME", "ROCM_PATH") if name in os.environ]
    vendor = [
        path for root in toolkits for path in (*root.glob("targets/*/lib"), root / "lib64", root / "lib")
    ]
    folders = [f"{job.built}/libraries", *searched, *(f"{prefix}/lib" for prefix in prefixes)]
    prepend(
        "AUDITWHEEL_LD_LIBRARY_PATH", [*folders, *map(str, vendor), os.environ.get("LD_LIBRARY_PATH", "")]
    )
    _auditwheel(work, job, work / name)
