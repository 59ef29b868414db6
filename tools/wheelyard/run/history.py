"""Gives a copy of the sources a git repository that answers as the checkout does.

The copy borrows the checkout's objects, read-only, so this works for worktrees and submodules, whose `.git`
is only a pointer, and it carries none of the checkout's hooks, remotes or credentials.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from wheelyard.engines.protocol import Mount
from wheelyard.run.git import git
from wheelyard.run.sources import Sources

_PLAIN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "wheelyard"), ("EMAIL", "wheelyard@localhost"))
}


def _path(checkout: Path, name: str) -> Path:
    return (checkout / git(checkout, "rev-parse", "--git-path", name).rstrip("\n")).resolve()


def state(sources: Sources) -> dict[str, object]:
    """All that a version taken from git can depend on."""
    return {
        "commit": sources.commit,
        "branch": git(sources.top, "symbolic-ref", "--quiet", "HEAD", check=False),
        "description": git(sources.top, "describe", "--tags", "--long", "--always", "--dirty", check=False),
        "tags": git(sources.top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"),
        "shallow": is_shallow(sources),
    }


def is_shallow(sources: Sources) -> bool:
    return git(sources.top, "rev-parse", "--is-shallow-repository").strip() == "true"


def is_at_tag(sources: Sources) -> bool:
    return bool(git(sources.top, "describe", "--tags", "--exact-match", check=False))


def _object_folders(objects: Path) -> list[Path]:
    alternates = objects / "info/alternates"
    borrowed = alternates.read_text().splitlines() if alternates.is_file() else []
    return [objects, *(folder for line in borrowed for folder in _object_folders((objects / line).resolve()))]


def _mirror(checkout: Path, copy: Path) -> list[Path]:
    copy.mkdir(parents=True, exist_ok=True)
    hashing = git(checkout, "rev-parse", "--show-object-format").strip()
    git(copy, "init", "--quiet", "--template=", f"--object-format={hashing}", env=_PLAIN)
    repository = copy / ".git"
    objects = _path(checkout, "objects")
    (repository / "objects/info").mkdir(exist_ok=True)
    (repository / "objects/info/alternates").write_bytes(os.fsencode(f"{objects}\n"))
    if (shallow := _path(checkout, "shallow")).is_file():
        shutil.copyfile(shallow, repository / "shallow")
    references = git(checkout, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", "refs/heads")
    (repository / "packed-refs").write_bytes(os.fsencode(references))
    branch = git(checkout, "symbolic-ref", "--quiet", "HEAD", check=False)
    (repository / "HEAD").write_bytes(
        os.fsencode(f"ref: {branch}" if branch else git(checkout, "rev-parse", "HEAD"))
    )
    with (repository / "config").open("a") as config:
        config.write("[submodule]\n\tactive = .\n")
    index = os.fsencode(git(checkout, "ls-files", "--stage", "-z"))
    git(copy, "update-index", "-z", "--index-info", stdin=index, env=_PLAIN)
    # A filter or a line-ending setting on the host may make a clean file differ from its blob.
    changed = set(git(checkout, "diff-files", "--name-only", "-z").split("\0"))
    changed &= set(git(checkout, "diff", "--name-only", "-z").split("\0"))
    clean = [name for name in git(copy, "ls-files", "-z").split("\0")[:-1] if name not in changed]
    git(
        copy,
        "update-index",
        "--assume-unchanged",
        "-z",
        "--stdin",
        stdin=os.fsencode("\0".join(clean)),
        env=_PLAIN,
    )
    return _object_folders(objects)


def _pretend_committed(copy: Path, sources: Sources) -> None:
    """For Meson, which packs HEAD and not the files: HEAD keeps its name and history, and gets the files."""
    env = _PLAIN | _AUTHOR
    edited = sources.commit and git(sources.top, "describe", "--always", "--dirty").strip().endswith("-dirty")
    (copy / ".git/index").unlink(missing_ok=True)
    git(copy, "add", "--all", "--force", env=env)
    tree = git(copy, "write-tree", env=env).strip()
    if not sources.commit:
        git(
            copy,
            "update-ref",
            "HEAD",
            git(copy, "commit-tree", tree, "-m", "Sources", env=env).strip(),
            env=env,
        )
        return
    original = git(copy, "cat-file", "commit", sources.commit, env=env).partition("\n")[2]
    stand_in = git(
        copy,
        "hash-object",
        "-w",
        "-t",
        "commit",
        "--stdin",
        stdin=os.fsencode(f"tree {tree}\n{original}"),
        env=env,
    )
    if stand_in.strip() != sources.commit:
        git(copy, "replace", sources.commit, stand_in.strip(), env=env)
    if edited:  # so that `git describe --dirty` still says so
        (copy / ".uncommitted").touch()
        git(copy, "add", "--force", ".uncommitted", env=env)


def attach(sources: Sources, copy: Path, *, packs_head: bool) -> list[Mount]:
    """Make `copy` a repository. The mounts let a container reach the borrowed objects."""
    if not sources.in_git:
        git(copy, "init", "--quiet", "--template=", env=_PLAIN)
    checkouts = ["", *([] if packs_head else sources.submodules)] if sources.in_git else []
    borrowed = [folder for name in checkouts for folder in _mirror(sources.top / name, copy / name)]
    if packs_head:
        _pretend_committed(copy, sources)
    return [Mount(folder, str(folder)) for folder in dict.fromkeys(borrowed)]
