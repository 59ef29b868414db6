"""What the workflows need to know of the git repository, if there is one."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.git import ask_git, find_top


@dataclass(frozen=True)
class GitFacts:
    top: Path  # outside git, the project's own folder
    branch: str


def inspect_repository(root: Path) -> GitFacts:
    top = find_top(root)
    if top is None or not shutil.which("git"):
        return GitFacts(top or root, branch="main")
    remote = ask_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    local = ask_git(root, "branch", "--list", "--format=%(refname:short)", "main", "master", "trunk").split()
    current = ask_git(root, "branch", "--show-current")
    return GitFacts(top, branch=next(filter(None, (remote, *local, current)), "main"))


def is_committed(top: Path, name: str) -> bool:
    """Whether HEAD has this file as it is now."""
    if find_top(top) is None or not shutil.which("git"):
        return False
    committed = ask_git(top, "rev-parse", "--verify", "--quiet", f"HEAD:{name}")
    return bool(committed) and committed == ask_git(top, "hash-object", "--", name)
