"""Unpacks a downloaded archive. This is done in the sandbox, since a client may ignore letter case."""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from ..messages.jobs import MAX_DOWNLOAD_BYTES
from .common import StepError

_BAD_ARCHIVE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    # Members that contradict each other, such as a file and a directory of one name.
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    shutil.SameFileError,
)


def _extract_tar(tar: tarfile.TarFile, folder: Path) -> None:
    """Extract files, directories and links, and refuse any member that leads out of `folder`.

    tarfile's own `filter` argument does this too, but Debian 12's Python 3.11 does not have it.
    """

    def checked(path: Path, member: tarfile.TarInfo) -> Path:
        resolved = Path(os.path.realpath(path))
        if not resolved.is_relative_to(folder):
            raise tarfile.TarError(f"{member.name} leads outside the archive")
        return resolved

    links = {}
    for member in tar:
        path = checked(folder / member.name.lstrip("/"), member)
        if member.isdir():
            path.mkdir(parents=True, exist_ok=True)
        elif member.issym():
            links[path] = member
        elif member.isfile() or member.islnk():
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.islnk():
                shutil.copyfile(checked(folder / member.linkname.lstrip("/"), member), path)
            else:
                with path.open("wb") as stream:
                    shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), stream)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
        else:
            raise tarfile.TarError(f"{member.name} is a device or a pipe")
    # Symbolic links come last, so that nothing is written through one. Where one leads depends on the others.
    for path, member in links.items():
        if any(parent in links for parent in path.parents):
            raise tarfile.TarError(f"{member.name} is a link inside another link")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(member.linkname)
    for path, member in links.items():
        checked(path, member)


def _check_size(name: str, size: int) -> None:
    if size > MAX_DOWNLOAD_BYTES:
        raise StepError(f"{name} holds more than {MAX_DOWNLOAD_BYTES:,} bytes", remedy="Name a smaller one.")


def unpack(name: str, file: Path, folder: Path) -> Path:
    """Unpack into a new directory. Return that, or the archive's top directory if it has only that."""
    folder.mkdir()
    try:
        if tarfile.is_tarfile(file):
            with tarfile.open(file) as tar:
                _check_size(name, sum(member.size for member in tar))
                _extract_tar(tar, folder.resolve())
        else:
            with zipfile.ZipFile(file) as archive:
                _check_size(name, sum(member.file_size for member in archive.infolist()))
                for member in archive.infolist():
                    path = Path(archive.extract(member, folder))
                    if member.external_attr >> 16 & 0o100:
                        path.chmod(0o755)
    except _BAD_ARCHIVE as error:
        remedy = "To keep it as a file, set `unpack = false`."
        raise StepError(f"{name} cannot be unpacked: {error}", remedy=remedy) from error
    entries = list(folder.iterdir())
    if len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        return entries[0]
    return folder
