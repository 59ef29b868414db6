"""The cache folder: claiming it for a run, showing what it holds, and pruning it."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelyard.base import locks, owner
from wheelyard.base.errors import UnusableEnvironment
from wheelyard.base.files import discard, remove_tree, sha256_json
from wheelyard.base.places import cache_folder
from wheelyard.store.entries import Pointer

# All that wheelyard makes there. Nothing else in the folder is ever counted or removed.
PARTS = {
    "results of steps": ("objects", "results", "last", "hints", "digests", "solved", "locks"),
    "compiler cache": ("ccache",),
    "downloads": ("conda", "uv", "mmdebstrap"),
    "host toolchains and tools": ("prefixes",),
    "style results and tools": ("style",),
    "test data": ("test-data",),
    "working folders": ("work",),
}
_RETIRED = ("trash", "ccache/deflate")  # only earlier releases made these


@dataclass(frozen=True)
class Cache:
    root: Path
    plain: Path  # the same, unless compilers on the host would trip over its name

    @classmethod
    def locate(cls) -> Cache:
        root = cache_folder()
        if re.fullmatch(r"[\w/.+-]{1,150}", str(root), re.ASCII):
            return cls(root, root)
        shared = Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())
        return cls(root, shared / f"wheelyard-{os.getuid()}-{sha256_json(str(root))[:10]}")

    def paths(self, names: tuple[str, ...]) -> list[Path]:
        return [root / name for root in dict.fromkeys((self.root, self.plain)) for name in names]

    @contextlib.contextmanager
    def claimed(self, on_wait: Callable[[], object], *, alone: bool = False) -> Iterator[None]:
        """Runs share the cache; a prune has it alone."""
        self.root.mkdir(parents=True, exist_ok=True)
        if self.plain != self.root:
            self.plain.mkdir(mode=0o700, exist_ok=True)
            if self.plain.lstat().st_uid != os.getuid():
                raise UnusableEnvironment(f"{self.plain} belongs to another user", "Have it removed.")
        with locks.hold(self.root / "in-use.lock", shared=not alone, on_wait=on_wait):
            for parent in self.paths(("work",)):
                for folder in parent.glob("wheelyard-*"):
                    if owner.is_abandoned(folder.name):
                        discard(folder)
            yield

    @contextlib.contextmanager
    def working_folder(self, *, for_compilers: bool) -> Iterator[Path]:
        """An empty folder, named after this run, so that a later run removes it if this one is killed."""
        root = self.plain if for_compilers else self.root
        folder = root / "work" / f"{owner.run_name()}-{os.urandom(2).hex()}"
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            discard(folder)

    def remove_unused(self, days: float) -> None:
        """Remove the results that no run has used for so long, and all files that no result refers to."""
        oldest = time.time() - days * 86400
        wanted = set()
        for path in self.root.glob("results/*/*.json"):
            with contextlib.suppress(ValueError, msgspec.DecodeError):
                if path.stat().st_mtime > oldest:
                    wanted.add(msgspec.json.decode(path.read_bytes(), type=Pointer).object)
                    continue
            path.unlink()
            path.with_suffix(".key").unlink(missing_ok=True)
        unused = [path for path in self.root.glob("objects/*") if path.name not in wanted]
        # ccache keeps its own entries within its size.
        unused += [path for path in self.root.glob("ccache/cython/*") if path.stat().st_mtime <= oldest]
        for path in (*unused, *self.paths(("work", "locks", *_RETIRED))):
            remove_tree(path)

    def remove_all(self) -> None:
        for names in (*PARTS.values(), _RETIRED):
            for path in self.paths(names):
                remove_tree(path)

    def sizes(self) -> dict[str, int]:
        seen: set[int] = set()
        return {
            title: sum(_size(folder, seen) for folder in self.paths(names)) for title, names in PARTS.items()
        }


def _size(folder: Path, seen_inodes: set[int]) -> int:
    """Hard links take space once, so an inode that was seen before does not count."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                if status.st_ino not in seen_inodes:
                    seen_inodes.add(status.st_ino)
                    total += status.st_size
    return total
