"""Printing other people's text, such as file names, diffs and titles, so that it stays text."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def visible(text: str) -> str:
    """Text that stays on one line and cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextlib.contextmanager
def runner_commands_off() -> Iterator[None]:
    """GitHub's runner obeys the commands that it finds in a job's output, unless it is told not to."""
    if not on_github():
        yield
        return
    token = os.urandom(16).hex()
    print(f"::stop-commands::{token}")
    try:
        yield
    finally:
        print(f"::{token}::")
