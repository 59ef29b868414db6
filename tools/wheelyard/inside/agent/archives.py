"""Packs and unpacks directories, so that one can pass through a client that could not hold its files."""

from __future__ import annotations

import copy
import tarfile
from pathlib import Path


def pack(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for child in sorted(folder.iterdir()):
            tar.add(child, child.name)


def unpack(archive: Path, folder: Path, *, without_top: bool) -> None:
    """Unpack an archive that wheelyard made. With `without_top`, its one top directory is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    owner = folder.stat()
    with tarfile.open(archive) as tar:
        tar.extraction_filter = lambda member, path: member
        for original in tar:
            member = copy.copy(original)
            member.uid, member.gid, member.uname, member.gname = owner.st_uid, owner.st_gid, "", ""
            if without_top:
                member.name = member.name.partition("/")[2]
            tar.extract(member, folder, set_attrs=not member.isdir())
