"""Machines: how many CPUs and how much memory this process may use, and what is recorded of another one."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

GIB = 1 << 30
HOST_COMPILER_MEMORY = 1 * GIB
DEVICE_COMPILER_MEMORY = 2 * GIB  # nvcc and hipcc on template-heavy code


class RemoteMachine(msgspec.Struct, frozen=True, kw_only=True):
    """Another machine, on which tests ran. Reports and manifests keep this."""

    route: str  # "kit", "ssh", "docker" or "kubernetes"
    name: str
    system: str  # its kernel and its C library
    python: str
    clean_image: bool  # or else the tests saw that machine's own libraries and programs
    own_packages: tuple[str, ...] = ()  # those of its own that a thin kit used, as `name==version`


@dataclass(frozen=True)
class Resources:
    cpus: int
    memory: int | None  # bytes

    def jobs(self, *, device_code: bool) -> int:
        if self.memory is None:
            return self.cpus
        memory_per_job = DEVICE_COMPILER_MEMORY if device_code else HOST_COMPILER_MEMORY
        return max(1, min(self.cpus, self.memory // memory_per_job))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and all above it, in both hierarchies. Any of them may hold the limit."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            relative = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (relative, *relative.parents))


def _cpu_limits(root: Path) -> Iterator[int]:
    for folder in _cgroup_folders(root, "cpu"):
        words = _words(folder / "cpu.max")
        words = words or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            yield math.ceil(int(words[0]) / int(words[1]))


def _memory_limits(root: Path) -> Iterator[int]:
    words = _words(root / "proc/meminfo")
    if "MemAvailable:" in words:
        yield int(words[words.index("MemAvailable:") + 1]) * 1024
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            yield from (int(word) for word in _words(folder / name) if word.isdigit())


def cpu_count(root: Path = Path("/")) -> int:
    if hasattr(os, "sched_getaffinity"):
        available = len(os.sched_getaffinity(0))
    else:
        available = os.cpu_count() or 1
    return min([available, *_cpu_limits(root)])


def measure(root: Path = Path("/")) -> Resources:
    return Resources(cpu_count(root), min(_memory_limits(root), default=None))
