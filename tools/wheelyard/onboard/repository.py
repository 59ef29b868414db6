"""What the workflows need to know of the git repository, if there is one."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Repository:
    is_above: bool  # the package is in one of its subfolders
    branch: str


def _git(root: Path, *arguments: str) -> str:
    try:
        return subprocess.run(
            ["git", *arguments], cwd=root, capture_output=True, errors="replace"
        ).stdout.strip()
    except OSError:
        return ""


def inspect_repository(root: Path) -> Repository:
    remote = _git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    local = _git(root, "branch", "--list", "--format=%(refname:short)", "main", "master", "trunk").split()
    return Repository(bool(_git(root, "rev-parse", "--show-prefix")), remote or next(iter(local), "main"))
