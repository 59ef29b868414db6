"""Puts the downloads where a build looks for them.

A wheel that is built from an sdist gets only what `pip install` of that sdist would have: the files that the
sdist holds, and what the build would fetch by itself.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from pathlib import Path

from ..messages.jobs import DOWNLOADED_FILE, BuildJob, DownloadPlacement
from . import archives
from .answers import report
from .build_environment import tell_cmake
from .common import StepError


def _files_of(work: Path, job: BuildJob, placement: DownloadPlacement) -> dict[Path, Path]:
    """Map the destination of each of a download's files to that file. Links stand for what they lead to."""
    source, destination = work / placement.folder, work / job.package / (placement.path or "")
    files = {}
    if placement.is_file:
        files[destination] = source / DOWNLOADED_FILE
    else:
        for parent, folders, names in os.walk(source, followlinks=True):
            real = Path(parent).resolve()
            # A link to a directory above itself would be followed for ever.
            folders[:] = [name for name in folders if not real.is_relative_to((real / name).resolve())]
            for path in (Path(parent, name) for name in names):
                if path.exists():
                    files[destination / path.relative_to(source)] = path
    inside = (work / "src").resolve()
    if not all(path.resolve().is_relative_to(inside) for path in (destination, *files)):
        raise StepError(f"{placement.path} leads out of the package", remedy="Correct `build.download`.")
    return files


def _own_file_in_the_way(destination: Path, file: Path) -> Path | None:
    if os.path.lexists(destination):
        is_same = destination.is_file() and filecmp.cmp(destination, file, shallow=False)
        return None if is_same else destination
    nearest = next(parent for parent in destination.parents if os.path.lexists(parent))
    return None if nearest.is_dir() else nearest


def _refuse_to_replace(package: Path, placement: DownloadPlacement, files: dict[Path, Path]) -> None:
    for destination, file in files.items():
        if own := _own_file_in_the_way(destination, file):
            raise StepError(
                f"the download at {placement.path} would replace the project's own "
                f"{os.path.relpath(own, package)}, which differs",
                remedy="Give the download another `path`, or remove that file. To patch a download, keep "
                "your version elsewhere and copy it over in `build.before`.",
                claim="source",
            )


def _copy(files: dict[Path, Path]) -> None:
    for destination, file in files.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, destination)


def _meson_would_fetch(package: Path, placement: DownloadPlacement) -> bool:
    """Return whether a wrap file names this very download. Meson would retry for long before it said so."""
    wraps = (path for path in package.glob("subprojects/*.wrap") if path.is_file())
    is_named = any(placement.pin in path.read_text(errors="replace").lower() for path in wraps)
    return is_named and os.path.normpath(placement.path or "").startswith("subprojects/")


def _unpack_in_place(folder: Path, name: str) -> None:
    """Replace the directory that holds an archive with the archive's files."""
    packed = folder.rename(folder.with_name(f"{folder.name}.packed"))
    archives.unpack(name, packed / DOWNLOADED_FILE, packed / "unpacked").rename(folder)
    shutil.rmtree(packed)


def place_all(work: Path, job: BuildJob) -> None:
    for placement in job.placements:
        if placement.archive:
            _unpack_in_place(work / placement.folder, placement.archive)
    package = work / job.package
    placed = [(each, _files_of(work, job, each)) for each in job.placements if each.path]
    if not job.from_sdist:
        for placement, files in placed:  # before any is copied, since one download may overlay another
            _refuse_to_replace(package, placement, files)

    to_copy: dict[Path, Path] = {}
    left_out = []
    for placement, files in placed:
        missing = {path: file for path, file in files.items() if not os.path.lexists(path)}
        if not job.from_sdist or job.fetches_downloads or _meson_would_fetch(package, placement):
            to_copy |= missing
        elif missing:
            left_out.append(placement)
            part = "" if len(missing) == len(files) else "all of "
            print(f"note: the sdist does not hold {part}the download at {placement.path}")
    _copy(to_copy)
    if left_out:
        report(work, not_packed=[each.path for each in left_out])

    for placement in job.placements:
        if name := placement.cmake:
            source = work / placement.folder  # FetchContent would download it, so the sdist need not hold it
            if placement.path and placement not in left_out:
                source = package / placement.path
            tell_cmake(
                work, {f"FETCHCONTENT_SOURCE_DIR_{name.upper()}": source, f"CPM_{name}_SOURCE": source}
            )
