"""Which GPUs a set of device code runs on."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Literal

How = Literal["native", "jit"]

NVIDIA = {
    "5.0": "Maxwell (GTX 750)",
    "5.2": "Maxwell (GTX 900, M60)",
    "6.0": "Pascal (P100)",
    "6.1": "Pascal (GTX 10, P40)",
    "7.0": "Volta (V100)",
    "7.5": "Turing (T4, RTX 20)",
    "8.0": "Ampere (A100, A30)",
    "8.6": "Ampere (A10, RTX 30)",
    "8.9": "Ada (L4, L40, RTX 40)",
    "9.0": "Hopper (H100, H200)",
    "10.0": "Blackwell (B200)",
    "10.3": "Blackwell (B300)",
    "12.0": "Blackwell (RTX 50)",
    "12.1": "Blackwell (GB10)",
}
AMD = {
    "gfx906": "Vega (MI50, Radeon VII)",
    "gfx908": "CDNA (MI100)",
    "gfx90a": "CDNA 2 (MI210, MI250)",
    "gfx942": "CDNA 3 (MI300, MI325)",
    "gfx950": "CDNA 4 (MI350)",
    "gfx1030": "RDNA 2 (RX 6800, RX 6900)",
    "gfx1100": "RDNA 3 (RX 7900)",
    "gfx1101": "RDNA 3 (RX 7700, RX 7800)",
    "gfx1102": "RDNA 3 (RX 7600)",
    "gfx1151": "RDNA 3.5 (Ryzen AI Max)",
    "gfx1200": "RDNA 4 (RX 9060)",
    "gfx1201": "RDNA 4 (RX 9070)",
}
_GENERIC_TARGETS = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx9(4[0-2]|50)",
    "gfx10-1-generic": r"gfx101.",
    "gfx10-3-generic": r"gfx103.",
    "gfx11-generic": r"gfx11[05].",
    "gfx12-generic": r"gfx120.",
}
_NVIDIA_ARCH = re.compile(r"(sm|compute)_([0-9]+)([0-9])([af]?)")


def vendor_of(arch: str) -> str:
    return "cuda" if arch.startswith(("sm_", "compute_")) else "rocm"


def sort_archs(archs: Iterable[str]) -> list[str]:
    """Sort architectures: machine code, then PTX, then AMD's, each from the oldest."""

    def order(arch: str) -> tuple[int, int, str]:
        if found := _NVIDIA_ARCH.fullmatch(arch):
            return (0 if found[1] == "sm" else 1), int(found[2] + found[3]), arch
        return 2, len(arch.partition(":")[0]), arch

    return sorted(set(archs), key=order)


def how_it_runs(archs: Collection[str], gpu: str) -> How | None:
    """Return how a GPU would run code for these architectures, or None if it cannot.

    `gpu` is a compute capability such as `8.6`, or an AMD processor such as `gfx942`.
    """
    if gpu.startswith("gfx"):
        if any(_runs_on_amd(arch, gpu) for arch in archs):
            return "native"
        return "jit" if "amdgcnspirv" in archs else None
    major, _, minor = gpu.partition(".")
    usable = [arch for arch in archs if _runs_on_nvidia(arch, (int(major), int(minor)))]
    if any(arch.startswith("sm_") for arch in usable):
        return "native"
    return "jit" if usable else None


def usual_amd_mode(arch: str) -> str:
    """Return how a GPU that `arch` promises is set up: XNACK is off unless a user switches it on."""
    return arch if "xnack" in arch else f"{arch}:xnack-"


def _runs_on_nvidia(arch: str, capability: tuple[int, int]) -> bool:
    found = _NVIDIA_ARCH.fullmatch(arch)
    if not found:
        return False
    built = int(found[2]), int(found[3])
    if found[4] == "a":
        return capability == built
    if found[1] == "sm" or found[4] == "f":
        return capability[0] == built[0] and capability >= built
    return capability >= built


def _runs_on_amd(arch: str, gpu: str) -> bool:
    processor, *features = arch.split(":")
    wanted, *wanted_features = gpu.split(":")
    opposites = {feature[:-1] + ("-" if feature.endswith("+") else "+") for feature in features}
    if opposites.intersection(wanted_features):
        return False
    family = _GENERIC_TARGETS.get(processor)
    return processor == wanted or bool(family and re.fullmatch(family, wanted))
