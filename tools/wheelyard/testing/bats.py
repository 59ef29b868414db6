"""The locked bats-core from conda-forge. It needs bash and coreutils where it runs."""

from __future__ import annotations

from pathlib import Path

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.platforms import Platform, host_platform
from wheelyard.toolchains import conda
from wheelyard.toolchains.lock import LockedEnvironment, write_lock
from wheelyard.toolchains.lock_resolver import read_locks

LOCK = Path(__file__).with_name("bats.lock")


def locked_bats(platform: Platform) -> LockedEnvironment:
    for (locked_platform, _), environment in read_locks(LOCK).items():
        if locked_platform == platform:
            return environment
    raise UnusableEnvironment(
        f"wheelyard has no locked bats-core for {platform}", "Install bats-core and put it on PATH."
    )


def fetch_bats() -> Path:
    """Return the program for this machine, fetched on first use."""
    return conda.ensure_prefix(locked_bats(host_platform())) / "bin/bats"


def refresh_lock() -> Path:
    """Solve bats again for `wheelyard lock --built-in`, and return the lock's path."""
    write_lock(LOCK, [conda.solve(specs, platform) for platform, specs in read_locks(LOCK)])
    return LOCK
