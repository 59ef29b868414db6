"""Which GPUs the caller has granted, and which of them each worker gets."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Mapping, Sequence

VARIABLES = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "ROCR_VISIBLE_DEVICES"}
_DEVICE = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+")


def parse_devices(text: str) -> list[str]:
    """As the drivers read it: an entry that names no device, such as `-1`, ends the list."""
    entries = (entry.strip() for entry in text.split(","))
    return list(dict.fromkeys(itertools.takewhile(_DEVICE.fullmatch, entries)))


def _present(vendor: str) -> int:
    if vendor == "cuda":
        return len(glob.glob("/dev/nvidia[0-9]*")) or int(os.path.exists("/dev/dxg"))
    return len(glob.glob("/dev/dri/renderD*")) if os.path.exists("/dev/kfd") else 0


def visible_devices(environment: Mapping[str, str]) -> tuple[str | None, list[str]]:
    """The vendor and its devices: those that the caller lists, and with no list all that are present."""
    listed = {
        vendor: parse_devices(environment[name]) for vendor, name in VARIABLES.items() if name in environment
    }
    # Slurm sets both variables, so hardware that is present decides first.
    for vendor in sorted(VARIABLES, key=lambda each: not _present(each)):
        devices = listed.get(vendor, [str(index) for index in range(_present(vendor))])
        if vendor == "rocm" and "HIP_VISIBLE_DEVICES" in environment:  # positions in that list
            by_position = {str(position): device for position, device in enumerate(devices)}
            chosen = parse_devices(environment["HIP_VISIBLE_DEVICES"])
            devices = [by_position[each] for each in chosen if each in by_position]
        if devices:
            return vendor, devices
    return None, []


def worker_environments(
    vendor: str | None, devices: Sequence[str], workers: int, per_device: int
) -> list[dict[str, str]]:
    """One for each worker that may run, which can be fewer than `workers`."""
    if not (vendor and devices):
        return [{} for _ in range(workers)]
    # HIP counts among the devices that ROCr leaves visible, and reads CUDA's variable too.
    fixed = {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"} if vendor == "rocm" else {}
    chosen = itertools.islice(itertools.cycle(devices), min(workers, len(devices) * per_device))
    return [{**fixed, VARIABLES[vendor]: device} for device in chosen]
