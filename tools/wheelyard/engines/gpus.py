"""The GPUs of this machine that the caller may use."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

VISIBLE_VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "ROCR_VISIBLE_DEVICES"}


@dataclass(frozen=True)
class Gpu:
    vendor: str
    index: int
    uuid: str
    name: str
    arch: str
    driver: str


def _nvidia() -> list[Gpu]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap,driver_version,name", "--format=csv,noheader"]
    try:
        output = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = re.findall(r"^(\d+), (\S+), (\d+)\.(\d), (\S+), (.+)$", output, re.MULTILINE)
    return [
        Gpu("cuda", int(index), uuid, name, f"sm_{major}{minor}", driver)
        for index, uuid, major, minor, driver, name in rows
    ]


def _amd(root: Path) -> list[Gpu]:
    if not (root / "dev/kfd").exists():
        return []
    gpus: list[Gpu] = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    for node in sorted(nodes, key=lambda path: int(path.parent.name)):
        try:
            properties = dict(re.findall(r"^(\w+) (\d+)$", node.read_text(), re.MULTILINE))
        except OSError:  # a device that this cgroup may not use
            continue
        if version := int(properties.get("gfx_target_version", 0)):  # CPUs are nodes too
            arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
            gpus.append(
                Gpu("rocm", len(gpus), f"GPU-{int(properties.get('unique_id', 0)):016x}", arch, arch, "")
            )
    return gpus


def find_gpus(vendor: str, environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> list[Gpu]:
    present = _nvidia() if vendor == "cuda" else _amd(root)
    visible = environ.get(VISIBLE_VARIABLES[vendor])
    if visible is None:
        return present
    chosen = []
    for word in (word.strip() for word in visible.split(",")):
        matches = [g for g in present if word == str(g.index) or (len(word) > 4 and g.uuid.startswith(word))]
        if len(matches) != 1:
            break  # as the drivers do: an invalid entry ends the list
        chosen += matches
    return chosen


def amd_device_nodes(root: Path = Path("/")) -> tuple[list[str], list[str]]:
    """The device paths that ROCm opens, and their groups by number, since names differ in an image."""
    nodes = [root / "dev/kfd", *(path for path in root.glob("dev/dri/*") if not path.is_dir())]
    return ["/dev/kfd", "/dev/dri"], sorted({str(node.stat().st_gid) for node in nodes})
