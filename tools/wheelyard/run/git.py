"""What git knows about a checkout. Nothing here writes to it."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from wheelyard.errors import UnusableEnvironment

# A hook that runs wheelyard has these set for its own repository.
_REDIRECTS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    check: bool = True,
    env: Mapping[str, str] | None = None,
) -> str:
    if not shutil.which("git"):
        raise UnusableEnvironment(f"{folder} is a git checkout, and git is not installed", "Install git.")
    environ = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    environ |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(env or {})}
    result = subprocess.run(["git", *arguments], cwd=folder, env=environ, input=stdin, capture_output=True)
    if result.returncode and check:
        raise UnusableEnvironment(
            f"`git {arguments[0]}` failed in {folder}: {result.stderr.decode(errors='replace').strip()}",
            "Put the checkout right, so that the command works there.",
        )
    return "" if result.returncode else os.fsdecode(result.stdout)


def find_top(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)
