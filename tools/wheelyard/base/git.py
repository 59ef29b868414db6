"""Runs git. Every part of wheelyard that asks about a checkout does it through here."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from wheelyard.base import process
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import sha256_json

# A git hook that runs wheelyard has these set for its own repository.
_REDIRECTS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
)


class GitFailed(UnusableEnvironment):
    """git ran, and exited with a code that the caller did not expect."""

    def __init__(self, folder: Path, command: str, reason: str) -> None:
        super().__init__(
            f"`git {command}` failed in {folder}: {reason}",
            "Put the checkout right, so that `git status` works there.",
        )
        self.reason = reason


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    codes: tuple[int, ...] = (0,),
) -> str:
    """Run git and return its output. An exit code that is not in `codes` raises `GitFailed`."""
    if not shutil.which("git"):
        raise UnusableEnvironment("git is not on PATH", "Install git.")
    variables = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    # Without GIT_OPTIONAL_LOCKS, `git status` would write to the user's index.
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **(env or {})}
    finished = process.run(["git", *arguments], folder=folder, env=variables, stdin=stdin)
    if finished.code not in codes:
        raise GitFailed(folder, arguments[0], finished.stderr.strip())
    return finished.stdout


def ask_git(folder: Path, *arguments: str) -> str:
    """Return git's stripped answer to a question that may have none, such as the current branch."""
    try:
        return git(folder, *arguments).strip()
    except GitFailed:
        return ""


def git_names(folder: Path, *arguments: str, stdin: str = "", codes: tuple[int, ...] = (0,)) -> list[str]:
    """Return the entries that a command prints under `-z`."""
    return git(folder, *arguments, stdin=stdin, codes=codes).split("\0")[:-1]


def find_commit(folder: Path, name: str) -> str | None:
    """Return the hash of the commit that a user's word stands for."""
    return (
        ask_git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}") or None
    )


def digest_of_edits(top: Path) -> str | None:
    """Return a digest of the uncommitted changes to tracked files, or None.

    The checkout must have a commit.
    """
    options = ("--binary", "--no-color", "--no-ext-diff", "--no-textconv", "--no-prefix", "--no-renames")
    changes = ask_git(top, "diff", *options, "--unified=0", "HEAD", "--")
    return sha256_json(changes) if changes else None


def is_shallow(folder: Path) -> bool:
    return ask_git(folder, "rev-parse", "--is-shallow-repository") == "true"


def find_top(folder: Path) -> Path | None:
    """Return the top of the checkout that holds `folder`, or None outside git."""
    for parent in (folder, *folder.parents):
        if (parent / ".git").exists():
            return parent
    return None
