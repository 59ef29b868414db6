"""Writes a kit's file, in the layout that `inside/kit_main.py` reads."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import os
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.files import replacing, sha256_file
from wheelyard.base.secrets import SecretScanner
from wheelyard.inside import kit_main
from wheelyard.inside.wheelyard_agent.trees import FILE, FOLDER, list_tree

_COMPRESSION = 4  # a framework is gigabytes, and higher levels gain little on it


class KitWriter:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._names: dict[tuple[str, int], str] = {}  # of each content and mode that is in it

    def add_bytes(self, name: str, content: bytes) -> None:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        self._archive.addfile(member, io.BytesIO(content))

    def add_tree(self, name: str, top: Path) -> None:
        """Without bytecode. A file that is there already, as the two environments' often are, is a link."""
        for entry in list_tree(str(top)):
            if "__pycache__" in entry.name.split("/"):
                continue
            member = tarfile.TarInfo(entry.path_in(name))
            member.mode, member.mtime = entry.mode or 0o755, entry.mtime
            if entry.kind == FOLDER:
                member.type = tarfile.DIRTYPE
            elif entry.kind != FILE:
                if os.path.isabs(entry.content):  # an environment's Python, which the machine provides
                    continue
                member.type, member.linkname = tarfile.SYMTYPE, entry.content
            elif first := self._names.get((entry.content, entry.mode)):
                member.type, member.linkname = tarfile.LNKTYPE, first
            else:
                self._names[entry.content, entry.mode] = member.name
                member.size = entry.size
                with open(entry.path_in(str(top)), "rb") as stream:
                    self._archive.addfile(member, stream)
                continue
            self._archive.addfile(member)


def check_destination(path: Path) -> None:
    """Only a kit is ever replaced."""
    if not path.exists():
        return
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if kit_main.NEEDS_FILE in archive.namelist():
            return
    raise UsageError(f"{path} is there, and is no kit", "Name a new file with --out, such as kit.pyz.")


@contextlib.contextmanager
def writing_kit(path: Path, needs: Mapping[str, object], scanner: SecretScanner) -> Iterator[KitWriter]:
    with replacing(path) as partial, partial.open("wb") as stream:
        with (
            gzip.GzipFile("", "wb", _COMPRESSION, stream, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w|") as payload,
        ):
            yield KitWriter(payload)
        stream.flush()
        scanner.check_file(partial, path.name)
        needs = {**needs, "size": stream.tell(), "sha256": sha256_file(partial)}
        starter = io.BytesIO()  # made apart, so that its offsets stay small however much lies ahead of it
        with zipfile.ZipFile(starter, "w") as archive:
            archive.writestr(zipfile.ZipInfo("__main__.py"), Path(kit_main.__file__).read_bytes())
            archive.writestr(zipfile.ZipInfo(kit_main.NEEDS_FILE), json.dumps(needs))
        stream.write(starter.getvalue())
