"""What git knows about the files. Nothing here writes to the repository, its index included."""

from __future__ import annotations

import os
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

from wheelyard.errors import UnusableEnvironment


def _git(folder: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    try:
        return subprocess.run(
            ["git", *words], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except FileNotFoundError as error:
        raise UnusableEnvironment("git is not on PATH", "Install git.") from error


def _failure(done: subprocess.CompletedProcess[bytes]) -> UnusableEnvironment:
    said = done.stderr.decode(errors="replace").strip()
    return UnusableEnvironment(f"git failed: {said}", "See whether `git status` works here.")


def find_top(folder: Path) -> Path | None:
    """The top of the work tree that holds `folder`, or None outside git."""
    done = _git(folder, "rev-parse", "--show-toplevel")
    if done.returncode == 0:
        return Path(os.fsdecode(done.stdout.removesuffix(b"\n"))).resolve()
    if b"not a git repository" in done.stderr:
        return None
    raise _failure(done)


class Repository:
    """The files under `root`. Paths are relative to it, with `/`."""

    def __init__(self, root: Path, top: Path | None) -> None:
        self.root = root
        self.top = top
        self.prefix = "" if top in (None, root) else f"{root.relative_to(top or root).as_posix()}/"

    def ask(self, *words: str) -> str | None:
        """git's answer, or None if it has none."""
        done = _git(self.root, *words)
        return os.fsdecode(done.stdout).strip() if done.returncode == 0 else None

    def _names(self, *words: str, fine: tuple[int, ...] = (0,)) -> list[str]:
        done = _git(self.root, *words)
        if done.returncode not in fine:
            raise _failure(done)
        return os.fsdecode(done.stdout).split("\0")[:-1]

    @cached_property
    def untracked(self) -> list[str]:
        listing = ("ls-files", "-z", "--others", "--exclude-standard")
        if self.top:
            names = self._names(*listing)
        else:
            # An empty repository elsewhere lets git apply the `.gitignore` files of a plain folder.
            with tempfile.TemporaryDirectory() as empty:
                self._names("init", "--quiet", "--bare", empty)
                names = self._names(f"--git-dir={empty}", f"--work-tree={self.root}", *listing)
        return [name.removesuffix("/") for name in names]

    @cached_property
    def paths(self) -> list[str]:
        """Tracked and untracked paths. Some may be deleted, or be links or submodules."""
        tracked = self._names("ls-files", "-z", "--cached") if self.top else []
        return sorted({*tracked, *self.untracked})

    def changed_since(self, commit: str) -> list[str]:
        committed = self._names("diff-tree", "-r", "-z", "--name-only", "--no-renames", commit, "HEAD")
        status = self._names("status", "--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules")
        from_top = [*committed, *(entry[3:] for entry in status)]
        changed = {name.removeprefix(self.prefix) for name in from_top if name.startswith(self.prefix)}
        return sorted(changed.intersection(self.paths).union(self.untracked))

    def may_contain(self, *texts: str) -> list[str]:
        """A superset of the text files that hold any of `texts`, found without reading each one in Python."""
        if not self.top:
            return self.untracked
        search = ("grep", "-z", "-l", "-F", "--no-color", "--no-recurse-submodules")
        found = self._names("-c", "grep.fullName=false", *search, *(f"-e{t}" for t in texts), fine=(0, 1))
        return sorted({*found, *self.untracked})
