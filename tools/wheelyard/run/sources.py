"""The files that a build may see: tracked or new, as they are on disk, and never ignored ones."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelyard.errors import WheelyardError
from wheelyard.run.digests import Digests
from wheelyard.run.git import find_top, git

# For a folder with no git, besides its own .gitignore files.
_IGNORED = """
    /build/ /dist/ /wheelhouse/ *.egg-info/ __pycache__/ .git/ .nox/ .tox/ .venv/ .*_cache/ *.o *.so *.pyd
"""
_LINK, _PROGRAM = "link:", "program:"
Listing = Mapping[str, str]  # path from the top -> what the file is


def _listed_by_git(folder: Path) -> Iterator[str]:
    for name in git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]:
        yield name.rstrip("/")


def _walk(folder: str, prefix: str, rules: Sequence[tuple[str, object]], is_sdist: bool) -> Iterator[str]:
    import pathspec

    lines = [] if prefix else _IGNORED.split()
    # An unpacked sdist holds generated sources on purpose, beside the .gitignore that names them.
    if not is_sdist and os.path.isfile(ignore := os.path.join(folder, ".gitignore")):
        lines += Path(ignore).read_text("utf-8-sig", errors="replace").splitlines()
    rules = [(prefix, pathspec.GitIgnoreSpec.from_lines(lines)), *rules] if lines else rules
    for entry in os.scandir(folder):
        is_folder = entry.is_dir(follow_symlinks=False)
        name = prefix + entry.name + "/" * is_folder
        verdicts = (spec.check_file(name[len(base) :]).include for base, spec in rules)  # type: ignore[attr-defined]
        if next((verdict for verdict in verdicts if verdict is not None), False):
            continue
        if not is_folder:
            yield name
        elif not os.path.exists(os.path.join(entry.path, "pyvenv.cfg")):
            yield from _walk(entry.path, name, rules, is_sdist)


def under(name: str, paths: Iterable[str]) -> bool:
    return any(not path or name == path or name.startswith(f"{path}/") for path in paths)


class Sources:
    """Read once in a run, so that all its targets build the same files."""

    def __init__(self, root: Path, digests: Digests, left_out: Sequence[Path] = ()) -> None:
        self._digests = digests
        top = find_top(root)
        # A project inside a folder that some other repository ignores is not part of that repository.
        if top and top != root and git(root, "check-ignore", ".", check=False):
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
        self.commit, self.dirty = status.result()

    def name_of(self, path: Path) -> str:
        name = os.path.relpath(path, self.top)
        return "" if name == "." else name

    def _status(self) -> tuple[str | None, bool]:
        if not self.in_git:
            return None, False
        lines = git(self.top, "status", "--porcelain=v2", "--branch", "--untracked-files=normal").splitlines()
        commit = next(line.split()[2] for line in lines if line.startswith("# branch.oid"))
        # Stray bytecode never reaches a build.
        changes = [line for line in lines if not re.fullmatch(r'#.*|\? .*__pycache__/"?', line)]
        return None if commit == "(initial)" else commit, bool(changes)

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
            return _PROGRAM * bool(status.st_mode & stat.S_IXUSR) + self._digests.of(path, status)
        if stat.S_ISLNK(status.st_mode):
            return _LINK + os.readlink(path)
        return "folder" if stat.S_ISDIR(status.st_mode) else None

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
        for path in wanted:
            inside, above = f"{path}/" if path else "", {str(parent) for parent in Path(path).parents}
            pending = [
                name for name in self._names if name.startswith(inside) or name == path or name in above
            ]
            for name in pending:
                if name not in self._signatures:
                    self._signatures[name] = self._signature(name)
                signature = self._signatures[name]
                if signature == "folder":
                    pending += (n for n in self._submodule(name) if under(n, [path]) or n in above)
                elif signature:
                    found[name] = signature
                    if signature.startswith(_LINK) and not under(target := self._link_target(name), wanted):
                        wanted.append(target)
        return found

    def _link_target(self, name: str) -> str:
        path = self.top / name
        target = self.name_of(path.parent / os.readlink(path))
        if target.split("/")[0] == ".." or os.readlink(path).startswith("/"):
            raise WheelyardError(
                f"{name} is a symbolic link to {os.readlink(path)}, outside the project",
                "Copy the file in, make the link relative, or have git ignore it.",
            )
        return target

    def copy(self, listing: Listing, destination: Path) -> None:
        for folder in {os.path.dirname(name) for name in listing} | {""}:
            (destination / folder).mkdir(parents=True, exist_ok=True)
        for name, signature in listing.items():
            if signature.startswith(_LINK):
                os.symlink(signature.removeprefix(_LINK), destination / name)
            elif _copy_file(self.top / name, destination / name, signature) != signature.removeprefix(
                _PROGRAM
            ):
                # Storing a result under the old file's key would poison the cache.
                raise WheelyardError(f"{name} changed while wheelyard was running", "Run again.")


def _copy_file(source: Path, destination: Path, signature: str) -> str | None:
    digest = hashlib.sha256()
    try:
        with source.open("rb") as reading, destination.open("wb") as writing:
            while block := reading.read(1 << 20):
                digest.update(block)
                writing.write(block)
    except FileNotFoundError:
        return None
    destination.chmod(0o755 if signature.startswith(_PROGRAM) else 0o644)
    return digest.hexdigest()
