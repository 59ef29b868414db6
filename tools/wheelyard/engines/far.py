"""A sandbox on another machine. It sends the agent there, and has it put, run and get.

An engine provides only the channel: the standard input and output of a Python that runs `BOOT`. The far
machine is not trusted with this one: what it sends back is checked, and stays inside its destination.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from wheelyard.base.errors import Cancelled, UnusableEnvironment, UsageError
from wheelyard.base.files import discard
from wheelyard.base.logs import StepLog
from wheelyard.base.machine import FarMachine
from wheelyard.base.places import inside_folder
from wheelyard.base.text import escape_controls
from wheelyard.engines.protocol import Command, Content, EngineOptions, Exit, LinkedFolder, SandboxSpec
from wheelyard.engines.volumes import Volume
from wheelyard.inside.wheelyard_agent.trees import FILE, FOLDER, LINK, Entry, list_tree, write_file
from wheelyard.inside.wheelyard_agent.wire import (
    BEAT,
    BLOCK,
    BLOCK_BYTES,
    MESSAGE,
    SILENCE_SECONDS,
    Garbled,
    Wire,
    file_blocks,
)

# One line, since it passes through the user's login shell. It reads the agent's files, and starts it.
BOOT = (
    "import json, pathlib, sys, tempfile; files = json.loads(sys.stdin.buffer.readline()); "
    'top = pathlib.Path(tempfile.mkdtemp(prefix="wheelyard-agent-")); (top / "agent").mkdir(); '
    '[(top / "agent" / name).write_text(text) for name, text in files.items()]; '
    "sys.path.append(str(top)); from agent.main import main; main()"
)
_Answer = TypeVar("_Answer")


def boot_command(python: str) -> list[str]:
    return [python, "-I", "-S", "-c", BOOT]


class Channel(Protocol):
    """Raises OSError if it breaks, or is silent for too long."""

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Waits for some bytes. There are none once it has ended."""

    def why_lost(self) -> str:
        """What the engine can tell of why it broke."""

    def close(self) -> None:
        """From any thread, and more than once. The far end then stops all that it runs."""


class SocketChannel:
    """The part of a channel that a socket provides."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.settimeout(SILENCE_SECONDS)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes:
        return self._socket.recv(BLOCK_BYTES)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class Channels:
    """An engine's open channels, so that it can close them all at once."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._open: set[Channel] = set()

    @contextlib.contextmanager
    def watch(self, channel: Channel) -> Iterator[Channel]:
        self._open.add(channel)
        try:
            self.stop_if_closed()
            yield channel
        finally:
            self._open.discard(channel)
            channel.close()

    def stop_if_closed(self) -> None:
        if self.closed.is_set():
            raise Cancelled

    def close(self) -> None:
        self.closed.set()
        for channel in list(self._open):
            channel.close()


@dataclass(frozen=True, kw_only=True)
class FarPlace:
    """How an engine wants its agents set up."""

    route: str  # "ssh", "docker" or "kubernetes", for the report
    address: str  # for messages
    name: str = ""  # of the machine, where the agent would give that of its container
    cache: str  # the folder there for what outlasts a sandbox
    root: str | None = None  # the sandbox's own folder. Unset: a new one in the cache
    in_image: bool = True  # so that the agent's own variables are the image's, and commands get them
    user: tuple[int, int] | None = None  # whom an agent that starts as root becomes
    temporary: tuple[str, ...] = ()  # more folders to empty between steps
    lifeline: str | None = None  # a pipe that the agent keeps open while it lives
    env: Mapping[str, str] = field(default_factory=dict)


class _Description(msgspec.Struct):
    root: str
    has_network: bool
    name: str
    system: str
    python: str


class _Transfer(msgspec.Struct):
    """The agent's answers to `put` and `get`."""

    missing: list[str] = []
    entries: list[Entry] = []


class _Refusal(msgspec.Struct):
    error: str | None = None
    is_full: bool = False


@functools.cache
def _agent_files() -> bytes:
    files = {path.name: path.read_text() for path in (inside_folder() / "wheelyard_agent").glob("*.py")}
    return json.dumps(files).encode() + b"\n"


def _check_listing(entries: Sequence[Entry]) -> None:
    """Each entry must lie in a folder that is listed ahead of it, so none can lie behind a link."""
    names: set[str] = set()
    folders: set[str] = set()
    for entry in entries:
        parent, _, last = entry.name.rpartition("/")
        is_inside = parent in folders and last not in ("", ".", "..") and not entry.name.startswith("/")
        is_top = not names and not entry.name
        is_plain = "\0" not in entry.name + entry.content and 0 <= entry.mtime < 1 << 40
        if not (is_top or is_inside) or not is_plain or entry.name in names:
            raise Garbled(f"it lists {entry.name!r}, which is no file of that folder")
        names.add(entry.name)
        if entry.kind == FOLDER:
            folders.add(entry.name)


def _make_links(entries: Sequence[Entry], top: Path) -> None:
    """Those that lead out of the tree would name this machine's files, and are left out."""
    links = {Path(entry.path_in(str(top))): entry.content for entry in entries if entry.kind == LINK}
    for link, target in links.items():
        link.symlink_to(target)
    inside = top.parent.resolve() / top.name
    for link in [link for link in links if inside not in Path(os.path.realpath(link)).parents]:
        link.unlink()


class FarSandbox:
    def __init__(
        self,
        spec: SandboxSpec,
        place: FarPlace,
        connect: Callable[[], contextlib.AbstractContextManager[Channel]],
        channels: Channels,
        options: EngineOptions,
    ) -> None:
        self._spec = spec
        self._place = place
        self._connect = connect
        self._channels = channels
        self._scratch = options.scratch
        self._digests = options.digests
        self._lifetime = contextlib.ExitStack()
        self._is_used = False
        self._start()

    @property
    def folder(self) -> str:
        return f"{self._description.root}/work"

    @property
    def has_network(self) -> bool:
        return self._description.has_network

    @property
    def machine(self) -> FarMachine | None:
        found, place = self._description, self._place
        return FarMachine(
            route=place.route,
            name=place.name or found.name,
            system=found.system,
            python=found.python,
            clean_image=place.in_image,
        )

    def locate(self, volume: Volume) -> str:
        if volume.writable:
            return f"{self._place.cache}/{_kept_name(volume)}"
        return f"{self._description.root}/given/{volume.name}"

    def put(self, name: str, content: Content | bytes) -> None:
        self._is_used = True
        if isinstance(content, LinkedFolder):
            self._send_linked(f"work/{name}", content.path)
        elif isinstance(content, bytes):
            self._send_bytes(f"work/{name}", content)
        else:
            staging = Path(tempfile.mkdtemp(dir=self._scratch))
            try:
                content.write_to(staging / "content")
                top = str(staging / "content")
                self._send_tree(f"work/{name}", top, list(list_tree(top)), by_links=False)
            finally:
                discard(staging)

    def run(self, command: Command, log: StepLog) -> Exit:
        self._is_used = True
        env = {**self._place.env, **command.env}
        with self._talking():
            self._wire.send_message(request="run", argv=list(command.argv), env=env, timeout=command.timeout)
            while (frame := self._next_frame())[0] == BLOCK:
                log.write(frame[1])
            return msgspec.convert(json.loads(frame[1]), Exit)

    def interact(self, command: Command) -> int:
        raise UsageError(f"a shell cannot be opened on {self._place.address}", "Use --engine docker or host.")

    def get(self, name: str, destination: Path) -> bool:
        with self._talking():
            self._wire.send_message(request="get", name=f"work/{name}")
            entries = self._answer(_Transfer).entries
            _check_listing(entries)
            for entry in entries:
                if entry.kind == FOLDER:
                    os.mkdir(entry.path_in(str(destination)))
                elif entry.kind == FILE:
                    write_file(entry.path_in(str(destination)), entry, file_blocks(self._next_frame))
            self._answer(_Transfer)
        _make_links(entries, destination)
        return destination.exists()

    def clear(self) -> None:
        if not self._is_used:
            return
        try:
            with self._talking():
                self._wire.send_message(request="clear")
                self._answer(_Transfer)
        except UnusableEnvironment:  # it was lost between steps, when it held nothing of value
            self._lifetime.close()
            self._start()
        self._is_used = False

    def close(self) -> None:
        self._lifetime.close()

    def _start(self) -> None:
        place, volumes = self._place, self._spec.volumes
        self._channels.stop_if_closed()
        with contextlib.ExitStack() as stack:
            self._channel = stack.enter_context(self._channels.watch(stack.enter_context(self._connect())))
            self._wire = Wire(self._receive, self._send)
            with self._talking():
                self._send(_agent_files())
                self._wire.skip_to_greeting()
                self._wire.send_message(
                    **dataclasses.asdict(dataclasses.replace(place, env={})),
                    network=self._spec.network,
                    volumes=[_kept_name(volume) for volume in volumes if volume.writable],
                )
                self._description = self._answer(_Description)
            for volume in volumes:
                if not volume.writable:
                    self._send_linked(f"given/{volume.name}", volume.folder)
            self._lifetime = stack.pop_all()

    def _send_bytes(self, name: str, content: bytes) -> None:
        with self._talking():
            self._wire.send_message(request="write", name=name)
            for start in range(0, len(content), BLOCK_BYTES):
                self._wire.send(BLOCK, content[start : start + BLOCK_BYTES])
            self._wire.send(BLOCK)
            self._answer(_Transfer)

    def _send_linked(self, name: str, folder: Path) -> None:
        self._send_tree(name, str(folder), list(list_tree(str(folder), self._digests.of)), by_links=True)

    def _send_tree(self, name: str, top: str, entries: Sequence[Entry], *, by_links: bool) -> None:
        paths = {entry.content: entry.path_in(top) for entry in entries if entry.kind == FILE}
        with self._talking():
            self._wire.send_message(request="put", name=name, entries=entries, by_links=by_links)
            for digest in self._answer(_Transfer).missing:
                if digest not in paths:
                    raise Garbled("it asks for a file that it was not offered")
                self._wire.send_file(paths[digest])
            self._answer(_Transfer)

    def _answer(self, kind: type[_Answer]) -> _Answer:
        return msgspec.convert(json.loads(self._next_frame()[1]), kind)

    def _next_frame(self) -> tuple[bytes, bytes]:
        while (frame := self._wire.receive())[0] == BEAT:
            self._wire.send(BEAT)
        kind, content = frame
        if kind == MESSAGE:
            self._raise_refusal(msgspec.convert(json.loads(content), _Refusal))
        return frame

    def _raise_refusal(self, refusal: _Refusal) -> None:
        address = self._place.address
        if refusal.is_full:
            raise far_disk_full(address, self._place.cache)
        if refusal.error is not None:
            raise UnusableEnvironment(f"on {address}: {escape_controls(refusal.error)}", "Run again.")

    # An OSError of the channel becomes an EOFError, to tell it from one of this machine's own disk.

    def _receive(self) -> bytes:
        try:
            return self._channel.receive()
        except OSError as error:
            raise EOFError from error

    def _send(self, data: bytes) -> None:
        try:
            self._channel.send(data)
        except OSError as error:
            raise EOFError from error

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        address = self._place.address
        self._channels.stop_if_closed()
        try:
            yield
        except EOFError as error:
            self._channels.stop_if_closed()
            why = self._channel.why_lost()
            if not why and isinstance(error.__cause__, TimeoutError):
                why = f"it was silent for {SILENCE_SECONDS} seconds"
            raise connection_lost(address, why) from error
        except (Garbled, msgspec.ValidationError, ValueError, RecursionError) as error:
            raise UnusableEnvironment(
                f"{address} sent something that cannot be right: {error}",
                "Check that machine, and run again.",
            ) from error


def _kept_name(volume: Volume) -> str:
    return f"volumes/{volume.name}/{volume.folder.name}"


def connection_lost(address: str, why: str) -> UnusableEnvironment:
    return UnusableEnvironment(
        f"the connection to {address} was lost: {escape_controls(why) or 'it was closed'}",
        "Run again; the steps that had finished are kept.",
    )


def far_disk_full(address: str, cache: str) -> UnusableEnvironment:
    return UnusableEnvironment(
        f"the disk of {address} is full", f"Free some space there. wheelyard's own {cache} can be removed."
    )
