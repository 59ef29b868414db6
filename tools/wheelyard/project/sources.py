"""The files that a build may see: tracked or new, as they are on disk, and never ignored ones."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pathspec

from wheelyard.base.digests import Digests
from wheelyard.base.errors import WheelyardError
from wheelyard.base.files import sha256_file
from wheelyard.base.git import ask_git, digest_of_edits, find_top, git_names

# For a folder with no git, besides its own .gitignore files.
_IGNORED = """
    /build/ /dist/ /wheelhouse/ *.egg-info/ __pycache__/ .git/ .nox/ .tox/ .venv/ .*_cache/ *.o *.so *.pyd
"""
_LINK, _PROGRAM = "link:", "program:"
_FOLDER = "folder"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LONGEST_LFS_POINTER = 1024
Listing = Mapping[str, str]  # path from the top -> its signature: a digest, or where a link leads
_IgnoreRules = Sequence[tuple[str, pathspec.GitIgnoreSpec]]  # each with its folder, the nearest first


def _listed_by_git(folder: Path) -> list[str]:
    names = git_names(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name.rstrip("/") for name in names]


def _is_ignored(name: str, rules: _IgnoreRules) -> bool:
    """As in git, the nearest .gitignore that says anything of a name decides."""
    for folder, spec in rules:
        verdict = spec.check_file(name.removeprefix(folder)).include
        if verdict is not None:
            return verdict
    return False


def _is_pattern(line: str) -> bool:
    """git passes over a line that it cannot read, such as one that ends in a backslash."""
    try:
        pathspec.GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _walk(folder: str, prefix: str, rules: _IgnoreRules, is_sdist: bool) -> Iterator[str]:
    """The files of a folder that has no git."""
    # An sdist's egg-info lists its files, which is all that setuptools has to go by without git.
    lines = [] if prefix else [line for line in _IGNORED.split() if not (is_sdist and "egg-info" in line)]
    # An unpacked sdist holds generated sources on purpose, beside the .gitignore that names them.
    if not is_sdist and os.path.isfile(ignore := os.path.join(folder, ".gitignore")):
        lines += Path(ignore).read_text("utf-8-sig", errors="replace").splitlines()
    if lines:
        rules = [(prefix, pathspec.GitIgnoreSpec.from_lines(filter(_is_pattern, lines))), *rules]
    for entry in os.scandir(folder):
        name = prefix + entry.name
        if not entry.is_dir(follow_symlinks=False):
            if not _is_ignored(name, rules):
                yield name
            continue
        is_environment = os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))
        if not (is_environment or _is_ignored(f"{name}/", rules)):
            yield from _walk(entry.path, f"{name}/", rules, is_sdist)


def is_lfs_pointer(content: bytes) -> bool:
    return len(content) <= _LONGEST_LFS_POINTER and content.startswith(_LFS_POINTER) and b"oid " in content


def digest_of_signature(signature: str) -> str | None:
    """The file's SHA-256, unless it is a link."""
    return None if signature.startswith(_LINK) else signature.removeprefix(_PROGRAM)


def under(name: str, paths: Iterable[str]) -> bool:
    return any(not path or name == path or name.startswith(f"{path}/") for path in paths)


class Sources:
    """Read once in a run, so that all its targets build the same files."""

    def __init__(self, root: Path, digests: Digests, left_out: Sequence[Path] = ()) -> None:
        self._digests = digests
        top = find_top(root)
        # A project inside a folder that some other repository ignores is not part of that repository.
        if top and top != root and ask_git(root, "check-ignore", "."):
            top = None
        self.in_git = top is not None
        self.top = top or root
        self.root = root
        self._left_out = [self.name_of(path) for path in left_out if self.top in path.parents]
        self._signatures: dict[str, str | None] = {}
        self.submodules: list[str] = []
        self.empty_submodules: list[str] = []
        with ThreadPoolExecutor(1) as pool:
            status = pool.submit(self._status)
            self._names = self._list()
        self.commit, self.has_edits, self._untracked = status.result()
        self.dirty = self.has_edits or bool(self._untracked)

    def name_of(self, path: Path) -> str:
        name = os.path.relpath(path, self.top)
        return "" if name == "." else name

    def _status(self) -> tuple[str | None, bool, list[str]]:
        """The commit, whether tracked files differ from it, and the untracked files and folders."""
        if not self.in_git:
            return None, False, []
        entries = git_names(
            self.top, "status", "-z", "--porcelain=v2", "--branch", "--no-renames", "--untracked-files=normal"
        )
        commit = next(entry.split()[2] for entry in entries if entry.startswith("# branch.oid"))
        has_edits = any(not entry.startswith(("#", "?")) for entry in entries)
        # Stray bytecode never reaches a build.
        untracked = [
            entry[2:].rstrip("/")
            for entry in entries
            if entry[0] == "?" and not entry.endswith("__pycache__/")
        ]
        return None if commit == "(initial)" else commit, has_edits, untracked

    @functools.cached_property
    def edits(self) -> str | None:
        return digest_of_edits(self.top) if self.commit and self.has_edits else None

    def has_untracked(self, names: Iterable[str]) -> bool:
        return any(under(name, self._untracked) for name in names)

    @functools.cached_property
    def own_files(self) -> frozenset[str]:
        """The project's, less its submodules', named from its folder. Tracked ones may be absent."""
        prefix = f"{self.name_of(self.root)}/".lstrip("/")
        return frozenset(
            name.removeprefix(prefix) for name in (*self._names, *self._removed) if name.startswith(prefix)
        )

    @functools.cached_property
    def _removed(self) -> list[str]:
        """The commit has these, and `git rm` has taken them out of the index."""
        if not (self.commit and self.has_edits):
            return []
        return git_names(
            self.top, "diff", "--cached", "--name-only", "-z", "--diff-filter=D", "--find-renames"
        )

    def absent(self, paths: Sequence[str]) -> list[str]:
        """The tracked files under `paths` that are not on disk, as in a sparse checkout."""
        names = [name for name in (*self._names, *self._removed) if under(name, paths)]
        gone = [name for name in names if not os.path.lexists(self.top / name)]
        return gone + [name for name in names if name in self.empty_submodules]

    def _list(self) -> list[str]:
        if self.in_git:
            return self._wanted(_listed_by_git(self.top))
        return self._wanted(_walk(str(self.top), "", (), is_sdist=(self.top / "PKG-INFO").is_file()))

    def _wanted(self, names: Iterable[str]) -> list[str]:
        left_out = tuple(f"{name}/" for name in self._left_out)
        return [name for name in names if not name.startswith(left_out) and "__pycache__/" not in name]

    def _signature(self, name: str) -> str | None:
        path = f"{self.top}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):  # tracked, and deleted
            return None
        if stat.S_ISREG(status.st_mode):
            digest = self._digests.of(path, status)
            return _PROGRAM + digest if status.st_mode & stat.S_IXUSR else digest
        if stat.S_ISLNK(status.st_mode):
            return _LINK + os.readlink(path)
        return _FOLDER if stat.S_ISDIR(status.st_mode) else None

    @functools.cache  # noqa: B019 (there is one instance in a run)
    def _submodule(self, name: str) -> list[str]:
        if not (self.top / name / ".git").exists():
            if not os.listdir(self.top / name):
                self.empty_submodules.append(name)
            return []
        self.submodules.append(name)
        return self._wanted(f"{name}/{inner}" for inner in _listed_by_git(self.top / name))

    def listing(self, paths: Sequence[str]) -> dict[str, str]:
        """The files under `paths`, with those that their symbolic links lead to within the checkout."""
        found: dict[str, str] = {}
        wanted = list(paths)
        for path in wanted:  # the list grows by what links lead to
            inside = f"{path}/" if path else ""
            above = {str(parent) for parent in Path(path).parents}  # a link or a submodule may be among these
            pending = [
                name for name in self._names if name.startswith(inside) or name == path or name in above
            ]
            for name in pending:  # and this one by the files of submodules
                if name not in self._signatures:
                    self._signatures[name] = self._signature(name)
                signature = self._signatures[name]
                if signature == _FOLDER:
                    pending += (n for n in self._submodule(name) if under(n, [path]) or n in above)
                elif signature:
                    found[name] = signature
                    if signature.startswith(_LINK) and not under(target := self._link_target(name), wanted):
                        wanted.append(target)
        return found

    def link_targets(self, listing: Listing) -> list[str]:
        return [self._link_target(name) for name, signature in listing.items() if signature.startswith(_LINK)]

    def _link_target(self, name: str) -> str:
        path = self.top / name
        target = self.name_of(path.parent / os.readlink(path))
        if target.split("/")[0] == ".." or os.readlink(path).startswith("/"):
            raise WheelyardError(
                f"{name} is a symbolic link to {os.readlink(path)}, outside the project",
                "Copy the file in, make the link relative, or have git ignore it.",
            )
        return target


@dataclass(frozen=True)
class Snapshot:
    """Some of the project's files, as they were when they were listed. It can be put in a sandbox."""

    top: Path
    listing: Listing
    by_name_only: frozenset[str] = frozenset()  # those whose content is not in the fingerprint

    @property
    def fingerprint(self) -> Listing:
        return {**self.listing, **dict.fromkeys(self.by_name_only, "any content")}

    def write_to(self, destination: Path) -> None:
        for folder in {os.path.dirname(name) for name in self.listing} | {""}:
            (destination / folder).mkdir(parents=True, exist_ok=True)
        for name, signature in self.listing.items():
            if signature.startswith(_LINK):
                os.symlink(signature.removeprefix(_LINK), destination / name)
            else:
                self._copy_file(name, signature, destination / name)

    def below(self, folder: str) -> Snapshot | None:
        """The same files, named from that folder, if they are all in it."""
        if not all(under(name, [folder]) for name in self.listing):
            return None
        prefix = f"{folder}/".lstrip("/")
        return Snapshot(
            self.top / folder, {name.removeprefix(prefix): each for name, each in self.listing.items()}
        )

    def lfs_pointers(self) -> list[str]:
        files = {
            name: self.top / name
            for name, signature in self.listing.items()
            if not signature.startswith(_LINK)
        }
        small = [name for name, path in files.items() if path.stat().st_size <= _LONGEST_LFS_POINTER]
        return [name for name in small if is_lfs_pointer(files[name].read_bytes())]

    def _copy_file(self, name: str, signature: str, copy: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(self.top / name, copy)
            if sha256_file(copy) == signature.removeprefix(_PROGRAM):
                copy.chmod(0o755 if signature.startswith(_PROGRAM) else 0o644)
                return
        # Storing a result under the old file's key would poison the cache.
        raise WheelyardError(f"{name} changed while wheelyard was running", "Run again.")
