"""Explains why a command failed, from its exit and the end of its output.

Compilers and installers exit with 1 for a full disk as for a typing error, so here, and only here, the words
of other programs decide which kind of error the user gets.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from wheelyard.base.errors import BrokenClaim, UnusableEnvironment, WheelyardError, disk_full
from wheelyard.base.logs import StepLog
from wheelyard.engines.protocol import Exit

_SIGKILL = 128 + 9
_DISK = re.compile(r"No space left on device|Disk quota exceeded|enough free space in")
_MEMORY = re.compile(
    r"Killed signal terminated program|unable to execute command: Killed|died due to signal 9"
    r"|virtual memory exhausted|out of memory allocating|LLVM ERROR: out of memory|^MemoryError",
    re.MULTILINE,
)
_NETWORK = re.compile(
    r"Temporary failure (in name resolution|resolving)|Could ?n.t resolve|Name or service not known|dns error"
    r"|Network is unreachable|Connection refused|Failed to fetch|error sending request|operation timed out"
    r"|invalid peer certificate|Network connectivity is disabled|network was disabled",
    re.IGNORECASE,
)


class CommandFailed(WheelyardError):
    """For no reason that is known here. Its log says why."""


@dataclass(frozen=True)
class SettingNames:
    """The settings that a remedy may tell the user to change."""

    timeout: str
    requires: str
    network: str
    offline_claim: str | None = None  # the claim that a step breaks by wanting the network


BUILD_SETTINGS = SettingNames("build.timeout", "build.requires", "build.network", "offline")
TEST_SETTINGS = SettingNames("test.step-timeout", "test.requires", "test.network")


def tells_of_full_disk(output: str) -> bool:
    return bool(_DISK.search(output))


def explain_exit(
    ended: Exit, log: StepLog, doing: str, *, network: bool = False, settings: SettingNames = BUILD_SETTINGS
) -> None:
    """Raise the error that fits the exit, unless the command succeeded. `network` says if it had one."""
    if ended.code == 0 and not ended.timed_out:
        return
    output = log.tail()[-50_000:]
    if ended.timed_out:
        raise WheelyardError(f"{doing} ran out of time", f"If it needs longer, raise `{settings.timeout}`.")
    if tells_of_full_disk(output):
        raise disk_full(f" while {doing}")
    if ended.out_of_memory or _MEMORY.search(output):
        raise WheelyardError(f"{doing} ran out of memory", "Lower `jobs`, or give the engine more memory.")
    if ended.code == _SIGKILL:
        raise WheelyardError(f"{doing} was killed from outside", "Run again.")
    if _NETWORK.search(output) and network:
        raise UnusableEnvironment(
            f"{doing} could not reach the network",
            "Check the connection, HTTPS_PROXY, SSL_CERT_FILE and your package mirrors. "
            "The `offline` profile works once a run has filled the cache.",
        )
    if _NETWORK.search(output):
        raise BrokenClaim(
            settings.offline_claim,
            f"{doing} tried to reach the network, which is cut off",
            f"Declare what it downloads in `{settings.requires}`, or set `{settings.network} = true`.",
        )
    raise CommandFailed(f"{doing} failed with exit code {ended.code}")
