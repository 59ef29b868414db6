"""Serves one sandbox on standard input and output, and removes all of it when the input ends.

So nothing outlives a harness that was interrupted, killed or cut off.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from . import commands, isolation
from .blobs import Blobs
from .trees import FILE, FOLDER, Entry, list_tree
from .wire import BEAT, BEAT_SECONDS, BLOCK_BYTES, GREETING, Garbled, Message, Wire, file_blocks

_FULL_BYTES = 1 << 20


def describe_machine() -> dict[str, str]:
    """For the report."""
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    libc = os.confstr("CS_GNU_LIBC_VERSION")
    return {"name": platform.node(), "system": f"{system}, {libc}", "python": platform.python_version()}


def _remove(*paths: Path) -> None:
    """Even folders that a step made read-only."""
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            continue
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True)
            shutil.rmtree(path, ignore_errors=True)


def _claim_folder(parent: Path) -> Path:
    """A new folder, locked for as long as this agent lives. Those of agents that were killed are removed."""
    parent.mkdir(parents=True, exist_ok=True)
    with (parent / ".lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for lock in parent.glob("*/lock"):
            with contextlib.suppress(OSError), lock.open("r+") as stream:  # if it fails, the agent lives
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(lock.parent)
        folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
        fcntl.flock(os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    return folder


def _become(folder: Path, user: int, group: int) -> None:
    """A new volume of a container belongs to root, so the agent starts as root and takes it over."""
    for path in (folder, Path(__file__).parent.parent, Path(__file__).parent):
        os.chown(path, user, group)
    amd_devices = [*Path("/dev").glob("kfd"), *Path("/dev/dri").glob("*")]
    os.setgroups(list({device.stat().st_gid for device in amd_devices if device.is_char_device()}))
    os.setgid(group)
    os.setuid(user)


def _hold_open(pipe: Path) -> None:
    """The pod's own process makes it, and ends when it is closed."""
    while not pipe.exists():
        time.sleep(0.02)
    os.open(pipe, os.O_WRONLY)
    pipe.unlink()


class Agent:
    """Each public method answers the request of its name. Names are relative to `root`."""

    def __init__(self, wire: Wire, order: Message) -> None:
        self._wire = wire
        cache = Path(order["cache"])
        if order["user"]:
            _become(cache, *order["user"])
        if order["lifeline"]:
            _hold_open(Path(order["lifeline"]))
        self.root = Path(order["root"]) if order["root"] else _claim_folder(cache / "work")
        self._work = self.root / "work"
        self._work.mkdir()
        for name in order["volumes"]:
            (cache / name).mkdir(parents=True, exist_ok=True)
        self._temporary = [Path(folder) for folder in order["temporary"]]
        self._inherited = dict(os.environ) if order["in_image"] else {}
        self._launcher = None if order["network"] else isolation.offline_launcher()
        self._blobs = Blobs(cache / "blobs", self.root)
        self._blobs.remove_unused()

    def describe(self) -> Message:
        return {"root": str(self.root), "has_network": self._launcher is None, **describe_machine()}

    def write(self, name: str) -> Message:
        """For what may be secret, and so must not be kept."""
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(b"".join(file_blocks(self._next_frame)))
        return {}

    def put(self, name: str, entries: list[list[Any]], by_links: bool) -> Message:
        listed = [Entry(*each) for each in entries]
        files = {entry.content: entry for entry in listed if entry.kind == FILE}
        missing = [entry for entry in files.values() if self._blobs.find(entry) is None]
        self._require_room(sum(entry.size for entry in missing))
        self._wire.send_message(missing=[entry.content for entry in missing])
        for entry in missing:
            self._blobs.add(entry, file_blocks(self._next_frame))

        top = str(self.root / name)
        os.makedirs(os.path.dirname(top), exist_ok=True)
        is_new = not os.path.lexists(top)
        for entry in listed:
            path = entry.path_in(top)
            if entry.kind == FOLDER:
                os.makedirs(path, exist_ok=True)
                continue
            if not is_new and os.path.lexists(path):
                os.unlink(path)
            if entry.kind != FILE:
                os.symlink(entry.content, path)
            elif by_links:
                self._blobs.link(entry, path)
            else:
                self._blobs.copy(entry, path)
        return {}

    def run(self, argv: list[str], env: dict[str, str], timeout: float | None) -> Message:
        argv = [*(self._launcher or ()), *argv]
        ended = commands.run(argv, self._work, self._inherited | env, timeout, self._wire)
        self._require_room(_FULL_BYTES)  # or else whatever went wrong is no fault of the project's
        return ended

    def get(self, name: str) -> Message:
        top = self.root / name
        entries = list(list_tree(str(top))) if os.path.lexists(top) else []
        self._wire.send_message(entries=entries)
        for entry in entries:
            if entry.kind == FILE:
                self._wire.send_file(entry.path_in(str(top)))
        _remove(top)
        return {}

    def clear(self) -> Message:
        own_code = Path(__file__).parent.parent
        for folder in (self._work, *self._temporary):
            _remove(*(path for path in folder.iterdir() if path != own_code))
        return {}

    def _next_frame(self) -> tuple[bytes, bytes]:
        return _next_frame(self._wire)

    def _require_room(self, size: int) -> None:
        if shutil.disk_usage(self.root).free < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.root))


def _next_frame(wire: Wire) -> tuple[bytes, bytes]:
    while (frame := wire.receive())[0] == BEAT:
        pass
    return frame


def _beat(wire: Wire, busy: threading.Event) -> None:
    with contextlib.suppress(OSError):
        while busy.wait():
            time.sleep(BEAT_SECONDS)
            wire.send(BEAT)


def _serve(wire: Wire, cleaning: contextlib.ExitStack) -> None:
    busy = threading.Event()
    threading.Thread(target=_beat, args=(wire, busy), daemon=True).start()
    order = json.loads(_next_frame(wire)[1])
    busy.set()
    agent = Agent(wire, order)
    cleaning.callback(_remove, agent.root)
    answer = agent.describe()
    while True:
        busy.clear()
        wire.send_message(**answer)
        request = json.loads(_next_frame(wire)[1])
        busy.set()
        answer = getattr(agent, request.pop("request"))(**request)


def _send(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def main() -> None:
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: sys.exit(1))
    commands.adopt_orphans()
    wire = Wire(lambda: os.read(sys.stdin.fileno(), BLOCK_BYTES), _send)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as cleaning:
        cleaning.callback(_remove, Path(__file__).parent.parent)
        _send(GREETING)
        try:
            _serve(wire, cleaning)
        except (OSError, Garbled) as error:
            wire.send_message(
                error=str(error), is_full=getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
            )
            while os.read(sys.stdin.fileno(), BLOCK_BYTES):  # the harness reads on once it has sent it all
                pass
