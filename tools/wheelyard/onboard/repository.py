"""What the workflows need to know of the git repository, if there is one."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.git import ask_git, find_top


@dataclass(frozen=True)
class GitFacts:
    is_above: bool  # the package is in one of its subfolders
    branch: str


def inspect_repository(root: Path) -> GitFacts:
    if find_top(root) is None or not shutil.which("git"):
        return GitFacts(is_above=False, branch="main")
    remote = ask_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    local = ask_git(root, "branch", "--list", "--format=%(refname:short)", "main", "master", "trunk").split()
    return GitFacts(is_above=find_top(root) != root, branch=remote or next(iter(local), "main"))
