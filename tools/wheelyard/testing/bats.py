"""The locked bats-core from conda-forge. It needs bash and coreutils where it runs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from wheelyard.errors import UnusableEnvironment
from wheelyard.places import host_platform

LOCK = Path(__file__).with_name("bats.lock")


def has_bats_files(paths: Iterable[Path]) -> bool:
    """Whether any of these files or folders is or holds a `.bats` file."""
    for path in paths:
        if path.suffix == ".bats" or any(n.endswith(".bats") for _, _, names in os.walk(path) for n in names):
            return True
    return False


def fetch_bats() -> Path:
    """The prefix on the host, fetched on first use. The program is `bin/bats` in it."""
    from wheelyard.toolchains.conda import ensure_prefix
    from wheelyard.toolchains.lock import read_lock

    for environment in read_lock(LOCK):
        if environment.platform == host_platform():
            return ensure_prefix(environment)
    raise UnusableEnvironment(
        f"wheelyard has no locked bats-core for {host_platform()}", "Install bats-core and put it on PATH."
    )


def refresh_lock() -> Path:
    """For `wheelyard lock`."""
    from wheelyard.toolchains.conda import solve
    from wheelyard.toolchains.lock import read_lock, write_lock

    write_lock(LOCK, [solve(each.specs, each.platform) for each in read_lock(LOCK)])
    return LOCK
