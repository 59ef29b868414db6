"""Finding the commit that changes are measured from. In doubt there is none, and everything is checked."""

from __future__ import annotations

import os
from typing import NamedTuple

from wheelyard.base.errors import UsageError
from wheelyard.base.git import ask_git, find_commit, is_shallow
from wheelyard.github import actions
from wheelyard.style.repository import Repository

_MAIN_BRANCHES = ("main", "master", "trunk", "develop")


class Base(NamedTuple):
    commit: str | None
    description: str  # of the commit, or of why there is none


def find_base(repository: Repository, asked: str | None) -> Base:
    if not repository.top:
        if asked is not None:
            raise UsageError(f"--base needs git, and {repository.root} is no repository", "Use --all.")
        return Base(None, "this is not a git repository")
    head = find_commit(repository.root, "HEAD")
    shallow = is_shallow(repository.root)
    if asked is not None:
        # A shallow clone lacks commits that do exist, so there an unknown name is no mistake.
        if not asked or not (shallow or find_commit(repository.root, asked)):
            raise UsageError(f"--base: git knows no commit `{asked}`", "Check the name, or fetch it.")
        return _merge_base(repository, [asked], shallow)
    if not head:
        return Base(None, "the repository has no commit yet")
    if actions.is_running() or os.environ.get("GITHUB_BASE_REF"):
        base = _on_github(repository, shallow)
        return Base(None, f"{base.description} is the commit being checked") if base.commit == head else base
    if shallow:
        return Base(None, "this is a shallow clone, so there is no merge base to trust")
    return _locally(repository)


def _merge_base(repository: Repository, names: list[str], shallow: bool) -> Base:
    for name in names:
        if (tip := find_commit(repository.root, name)) and (
            commit := ask_git(repository.root, "merge-base", tip, "HEAD")
        ):
            return Base(commit, f"the merge base with {name} ({commit[:10]})")
    if shallow:
        return Base(None, f"this shallow clone has no merge base with {names[0]}")
    return Base(None, f"there is no merge base with {names[0]}")


def _event_value(*keys: str) -> str:
    """Return a string in the payload of the workflow's event, or an empty one."""
    try:
        value = actions.event()
        for key in keys:
            value = value[key]
    except (OSError, ValueError, LookupError, TypeError):
        return ""
    return value if isinstance(value, str) and "\0" not in value else ""


def _on_github(repository: Repository, shallow: bool) -> Base:
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    target = os.environ.get("GITHUB_BASE_REF", "")
    if event == "push":
        before = _event_value("before")
        if not before.strip("0"):
            return Base(None, "this is the first push of its branch or tag")
        return _merge_base(repository, [before], shallow)
    names = [
        target and f"origin/{target}",
        _event_value("pull_request", "base", "sha"),
        _event_value("merge_group", "base_sha"),
        target,
    ]
    if not any(names):
        return Base(None, f"a `{event or 'workflow'}` event has no base")
    return _merge_base(repository, [name for name in names if name], shallow)


def _locally(repository: Repository) -> Base:
    listing = ask_git(repository.root, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    refs = set(listing.split("\n"))
    # In a fork, changes are proposed to `upstream`.
    remotes = ["upstream", "origin", *sorted(ref.split("/")[2] for ref in refs if "refs/remotes/" in ref)]
    for remote in dict.fromkeys(remotes):
        for branch in ("HEAD", *_MAIN_BRANCHES):
            if f"refs/remotes/{remote}/{branch}" in refs:
                return _merge_base(repository, [f"{remote}/{branch}"], shallow=False)
    for branch in _MAIN_BRANCHES:
        if f"refs/heads/{branch}" in refs:
            if ask_git(repository.root, "symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{branch}":
                return Base(None, f"there is no base: {branch} has no remote branch to compare with")
            return _merge_base(repository, [branch], shallow=False)
    return Base(None, "there is no base: no main branch was found (name one with --base)")
