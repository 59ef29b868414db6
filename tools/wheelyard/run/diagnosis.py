"""From a command's exit and the end of its output to a cause and a remedy."""

from __future__ import annotations

import re

from wheelyard.engines.protocol import Exit
from wheelyard.errors import UnusableEnvironment, WheelyardError, disk_full
from wheelyard.run.logs import StepLog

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


def explain_exit(
    ended: Exit, log: StepLog, doing: str, *, network: bool = False, section: str = "build"
) -> None:
    """Raise the error that fits a failed command. `network` says whether it had one."""
    if ended.code == 0 and not ended.timed_out:
        return
    output = log.tail()[-50_000:]
    if ended.timed_out:
        setting = "build.timeout" if section == "build" else "test.step-timeout"
        raise WheelyardError(f"{doing} ran out of time", f"If it needs longer, raise `{setting}`.")
    if _DISK.search(output):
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
        raise WheelyardError(
            f"{doing} tried to reach the network, which is cut off",
            f"Declare what it downloads in `{section}.requires`, or set `{section}.network = true`.",
        )
    raise WheelyardError(f"{doing} failed with exit code {ended.code}")
