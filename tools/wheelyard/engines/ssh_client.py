"""Runs commands on another machine through the system's `ssh`, so with the user's own configuration."""

from __future__ import annotations

import contextlib
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from wheelyard.base import process
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import discard
from wheelyard.base.text import escape_controls
from wheelyard.config.remote import SshAddress
from wheelyard.engines.channels import SocketChannel

_END = "wheelyard end"
_EXIT_SECONDS = 2
# Whatever the user's configuration adds for their own logins to this host.
_NO_EXTRAS = (
    "-T",
    "-x",
    "-a",
    "-oClearAllForwardings=yes",
    "-oRemoteCommand=none",
    "-oPermitLocalCommand=no",
)


class SshCommand(SocketChannel):
    """A command on the remote machine. Its standard input and output are this channel."""

    def __init__(self, argv: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        process.announce(argv)
        with theirs:
            try:
                self._process = subprocess.Popen(
                    argv, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._errors
                )
            except FileNotFoundError as error:
                ours.close()
                raise UnusableEnvironment("there is no `ssh` on PATH", "Install OpenSSH's client.") from error

    def wait_without_limit(self) -> None:
        self._socket.settimeout(None)

    def finish(self) -> int:
        """Close the command's input, and wait for its exit code."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            while self.receive():
                pass
        self._stop()
        return self._process.returncode

    def why_lost(self) -> str:
        """Return the last line of error output from ssh or from the command."""
        self._stop()
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").splitlines()
        return escape_controls(" ".join(line.strip() for line in lines[-3:] if line.strip()))

    def close(self) -> None:
        super().close()
        self._stop()

    def _stop(self) -> None:
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class SshClient:
    """One login, which all later commands share. So a password or a second factor is asked for once."""

    def __init__(self, address: SshAddress, script: str = "") -> None:
        """Log in, and run a shell script. Raises UnusableEnvironment."""
        self.address = address
        self.folder = Path(tempfile.mkdtemp(prefix="wheelyard-"))  # a socket's path must be short
        self._options = [*_NO_EXTRAS, *address.options]
        own = process.ask("ssh", "-G", *self._options, "--", address.host).splitlines()
        master = []
        if not any(line.startswith("controlpath ") for line in own):  # or else the user shares logins already
            self._options += ["-S", str(self.folder / "login")]
            master = ["-M", "-oControlPersist=no"]
        if "serveraliveinterval 0" in own:
            self._options.append("-oServerAliveInterval=15")
        if "connecttimeout none" in own:
            self._options.append("-oConnectTimeout=30")
        with contextlib.ExitStack() as undoing:
            undoing.callback(discard, self.folder)
            # The shell stays, reading its input, which ends with this process.
            self._login = SshCommand(["ssh", *master, *self._options, "--", address.host, "sh"])
            undoing.callback(self._login.close)
            self.output = self._run_script(script)
            undoing.pop_all()

    def argv(self, command: Sequence[str]) -> list[str]:
        return ["ssh", "-oControlMaster=no", *self._options, "--", self.address.host, shlex.join(command)]

    def start(self, command: Sequence[str]) -> SshCommand:
        return SshCommand(self.argv(command))

    def close(self) -> None:
        self._login.close()
        discard(self.folder)

    def _run_script(self, script: str) -> str:
        self._login.wait_without_limit()  # ssh may be asking the user
        output = b""
        with contextlib.suppress(OSError):
            self._login.send(f"{{\n{script}\necho; echo {_END}\n}} </dev/null\n".encode())
            while data := self._login.receive():
                output += data
                if f"\n{_END}\n".encode() in output:
                    return output.decode(errors="replace")
        raise UnusableEnvironment(
            f"cannot log in to {self.address}: {self._login.why_lost() or 'it ended the session'}",
            f"Check that `{shlex.join(['ssh', *self.address.options, self.address.host])}` works.",
        )
