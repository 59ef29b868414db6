"""Finds the GPUs of this machine that the caller may use, to grant them to a sandbox or to list them.

Whether tests can use one is for the driver to say, where they run: see `usable.py`.
A variable such as CUDA_VISIBLE_DEVICES only chooses among the devices that the driver reports. It never
makes one exist.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.base import process
from wheelyard.gpu.archs import Vendor
from wheelyard.inside.test_runner.devices import VISIBLE_VARIABLES, shown_to_hip

AMD_DEVICE_PATHS = ("/dev/kfd", "/dev/dri")
NVIDIA_QUERY = ("--query-gpu=index,uuid,compute_cap,driver_version,name", "--format=csv,noheader")
_NVIDIA_ROW = re.compile(r"^(\d+), (\S+), (\d+)\.(\d), (\S+), (.+)$", re.MULTILINE)
# `nvidia-smi -L` lists each GPU, and under it the MIG instances that it is divided into.
_LISTED_UUID = re.compile(r"\(UUID: ((?:GPU|MIG)-[\w/-]+)\)")


@dataclass(frozen=True)
class Gpu:
    vendor: Vendor
    uuid: str
    name: str
    arch: str
    driver: str
    # How the vendor's variable names it on this machine: as the caller did, or else by its index.
    selector: str = field(compare=False)


def read_nvidia_gpus(answer: str) -> list[Gpu]:
    """Parse nvidia-smi's answer to `NVIDIA_QUERY`."""
    rows = _NVIDIA_ROW.findall(answer)
    return [
        Gpu("cuda", uuid, name, f"sm_{major}{minor}", driver, selector=index)
        for index, uuid, major, minor, driver, name in rows
    ]


def _mig_instances(gpus: Sequence[Gpu]) -> list[Gpu]:
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    instances = []
    parent = None
    for uuid in _LISTED_UUID.findall(process.ask("nvidia-smi", "-L")):
        if uuid.startswith("GPU-"):
            parent = by_uuid.get(uuid)
        elif parent:
            instances.append(dataclasses.replace(parent, uuid=uuid, selector=uuid))
    return instances


def _amd_gpu(version: int, unique_id: int, position: int) -> Gpu:
    arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return Gpu("rocm", f"GPU-{unique_id:016x}", arch, arch, driver="", selector=str(position))


def amd_gpus_of(versions: Iterable[int]) -> list[Gpu]:
    """Return the GPUs, given the `gfx_target_version` of each of the driver's nodes.

    CPUs are nodes too, and have 0.
    """
    return [_amd_gpu(version, 0, position) for position, version in enumerate(filter(None, versions))]


def _amd_gpus(root: Path) -> list[Gpu]:
    if not (root / "dev/kfd").exists():
        return []
    gpus: list[Gpu] = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
    for node in sorted(nodes, key=lambda path: int(path.parent.name)):
        try:
            properties = dict(re.findall(r"^(\w+) (\d+)$", node.read_text(), re.MULTILINE))
        except OSError:  # a device that this cgroup may not use
            continue
        if version := int(properties.get("gfx_target_version", 0)):
            gpus.append(_amd_gpu(version, int(properties.get("unique_id", 0)), len(gpus)))
    return gpus


def _choose(present: Sequence[Gpu], listed: str) -> list[Gpu]:
    """Read a list of indices and UUIDs as the drivers do: an entry that names no device ends it."""
    chosen: list[Gpu] = []
    for entry in map(str.strip, listed.split(",")):
        is_uuid = entry.startswith(("GPU-", "MIG-"))  # any unique start of one will do
        matches = [
            gpu for gpu in present if entry == gpu.selector or (is_uuid and gpu.uuid.startswith(entry))
        ]
        if len(matches) != 1:
            break
        gpu = dataclasses.replace(matches[0], selector=entry)
        if entry not in (earlier.selector for earlier in chosen):
            chosen.append(gpu)
    return chosen


def find_gpus(vendor: Vendor, environ: Mapping[str, str] = os.environ, root: Path = Path("/")) -> list[Gpu]:
    listed = environ.get(VISIBLE_VARIABLES[vendor])
    if vendor == "cuda":
        gpus = read_nvidia_gpus(process.ask("nvidia-smi", *NVIDIA_QUERY))
        if listed and "MIG-" in listed:
            gpus += _mig_instances(gpus)
    else:
        gpus = _amd_gpus(root)
    if listed is not None:
        gpus = _choose(gpus, listed)
    if vendor == "rocm":
        gpus = shown_to_hip(gpus, environ)
    return gpus


def device_choice(vendor: Vendor) -> dict[str, str]:
    """Return the caller's variables that choose among the vendor's devices."""
    names = [VISIBLE_VARIABLES[vendor]]
    if vendor == "rocm":
        names.append("HIP_VISIBLE_DEVICES")
    return {name: os.environ[name] for name in names if name in os.environ}


def visible_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return the variable that shows a local process these GPUs, all of one vendor, and no others."""
    if not gpus:
        return {}
    return {VISIBLE_VARIABLES[gpus[0].vendor]: ",".join(gpu.selector for gpu in gpus)}


def amd_device_groups(root: Path = Path("/")) -> list[str]:
    """Return the groups that may open AMD's devices. They are numbers, since names differ in an image."""
    nodes = [root / "dev/kfd", *(path for path in root.glob("dev/dri/*") if not path.is_dir())]
    return sorted({str(node.stat().st_gid) for node in nodes})
