"""GPU architectures: strict parsing, and their spellings for each build system."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Vendor = Literal["cuda", "rocm"]
VENDORS: tuple[Vendor, ...] = ("cuda", "rocm")
VENDOR_NAMES: dict[str, str] = {"cuda": "CUDA", "rocm": "ROCm"}

_MAJOR = r"[2-9]|1[0-9]"
_NAMED = re.compile(rf"(sm|compute)_({_MAJOR})([0-9])([af]?)")
_DOTTED = re.compile(rf"({_MAJOR})\.([0-9])([af]?)")
_AMD = re.compile(r"gfx([6-9]|1[0-9])[0-9][0-9a-f](:(sramecc|xnack)[+-])*")


@dataclass(frozen=True)
class Arch:
    """One kind of device code: `sm_80` is machine code, `compute_80` is PTX, `gfx942` is AMD's."""

    name: str

    @property
    def vendor(self) -> Vendor:
        return "rocm" if self.name.startswith("gfx") else "cuda"

    @property
    def is_ptx(self) -> bool:
        return self.name.startswith("compute_")

    @property
    def code(self) -> str:
        """Return `90a` for `sm_90a`, or an AMD processor without its features."""
        return self.name.partition("_")[2] or self.name.partition(":")[0]

    @property
    def dotted(self) -> str:
        """Return the dotted form, such as `9.0a` for `sm_90a`."""
        return re.sub(r"(\d[af]?)$", r".\1", self.code)


def parse_archs(texts: Iterable[str]) -> tuple[Arch, ...]:
    """Parse architectures.

    `8.0` gives both machine code and PTX. Raises ValueError with a message for the user.
    """
    names: list[str] = []
    for written in texts:
        text = written.strip().lower()
        if _NAMED.fullmatch(text) or _AMD.fullmatch(text):
            names.append(text)
        elif dotted := _DOTTED.fullmatch(text):
            names += [f"{kind}_{''.join(dotted.groups())}" for kind in ("sm", "compute")]
        else:
            raise ValueError(
                f"`{written}` is not a GPU architecture; write `sm_80` (machine code), "
                "`compute_80` (PTX), `8.0` (both) or `gfx942` (AMD)"
            )
    return tuple(Arch(name) for name in dict.fromkeys(names))


def cmake_cuda_architectures(archs: Iterable[Arch]) -> str:
    return ";".join(f"{arch.code}-{'virtual' if arch.is_ptx else 'real'}" for arch in archs)


def torch_cuda_arch_list(archs: Iterable[Arch]) -> str:
    """Return the value of TORCH_CUDA_ARCH_LIST.

    PyTorch cannot spell PTX alone, so `compute_90` brings its machine code too.
    """
    with_ptx: dict[str, bool] = {}
    for arch in archs:
        with_ptx[arch.dotted] = with_ptx.get(arch.dotted, False) or arch.is_ptx
    return ";".join(dotted + ("+PTX" if ptx else "") for dotted, ptx in with_ptx.items())


def nvcc_gencode(archs: Iterable[Arch]) -> str:
    return " ".join(f"-gencode=arch=compute_{arch.code},code={arch.name}" for arch in archs)
