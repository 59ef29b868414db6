"""Put and get for a sandbox whose working folder is on this machine, as the local engines' are."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from wheelyard.base.files import discard, remove_tree
from wheelyard.base.machine import FarMachine
from wheelyard.engines.protocol import Content


def empty_folder(folder: Path) -> None:
    """The folder itself stays, since a container may have it mounted."""
    for child in folder.iterdir():
        remove_tree(child)


class LocalFolder:
    machine: FarMachine | None = None

    def __init__(self, scratch: Path) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="", dir=scratch))
        self._work = self._root / "work"
        self._work.mkdir()

    def put(self, name: str, content: Content | bytes) -> None:
        destination = self._work / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            destination.write_bytes(content)
        else:
            content.write_to(destination)

    def get(self, name: str, destination: Path) -> bool:
        source = self._work / name
        if not os.path.lexists(source):
            return False
        shutil.move(source, destination)
        return True

    def clear(self) -> None:
        empty_folder(self._work)

    def close(self) -> None:
        discard(self._root)
