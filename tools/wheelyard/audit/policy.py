"""What an audit demands, and the names of the libraries that it treats specially."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from wheelyard.config.waivers import Waiver
from wheelyard.gpu.archs import Arch


@dataclass(frozen=True)
class Policy:
    vendor: Literal["cuda", "rocm", "cpu"] | None = None  # None demands nothing about device code
    archs: tuple[Arch, ...] = ()
    max_size: int | None = None
    external: Mapping[str, str] = field(default_factory=dict)  # library glob -> the package that provides it
    bundle: tuple[str, ...] = ()  # globs of the vendor libraries that may be in the wheel
    expect_native: bool = False
    python: str | None = None  # one that must be able to install it, such as `3.12`
    waivers: tuple[Waiver, ...] = ()


_DRIVERS = "cuda cudadebugger nvidia-* nvcuvid nvoptix drm_amdgpu hsakmt amdocl64"
_CUDA = """
    cudart cublas cublasLt cublasmp nvblas cufft cufftw cufftMp curand cusolver cusolverMg cusolverMp cusparse
    cusparseLt cudss cudnn cudnn_* cutensor cutensorMg cufile cufile_rdma cupti nccl nvshmem_host nvrtc
    nvrtc-builtins nvJitLink nvfatbin nvvm nvjpeg nvjpeg2k nvcomp nppc nppi* npps nvToolsExt nvtx3interop
    nvinfer nvinfer_* nvonnxparser
"""
_ROCM = """
    amdhip64 amd_comgr amd_smi hsa-runtime64 hiprtc hiprtc-builtins hipblas hipblaslt hipfft hiprand hipsolver
    hipsparse hipsparselt hiptensor rocblas rocfft rocrand rocsolver rocsparse rocalution rocm-core rocm_smi64
    rocprofiler* roctracer64 roctx64 MIOpen migraphx migraphx_* rccl
"""


def _shared_objects(stems: str) -> tuple[str, ...]:
    return tuple(f"lib{stem}.so*" for stem in stems.split())


def _dlls(stems: str) -> tuple[str, ...]:
    forms = ("{}.dll", "lib{}.dll", "{}64_*.dll", "{}_[0-9]*.dll", "{}[0-9][0-9][0-9][0-9].dll")
    return tuple(form.format(stem.lower()) for stem in stems.split() for form in forms)


# A driver library belongs to the machine's kernel module, and a copy from anywhere else does not work.
DRIVER_LIBRARIES = _shared_objects(_DRIVERS)
CUDA_LIBRARIES = _shared_objects(_CUDA)
ROCM_LIBRARIES = _shared_objects(_ROCM)
VENDOR_LIBRARIES = CUDA_LIBRARIES + ROCM_LIBRARIES

_DRIVER_DLLS = ("nvcuda.dll", "nvml.dll", "nvapi64.dll", "nvcuvid.dll", "nvencodeapi64.dll", "nvoptix.dll")


def original_name(name: str) -> str:
    """Return a library's name without the digest that auditwheel and delvewheel add when they bundle it."""
    return re.sub(r"(-[0-9a-f]{8,32})+(?=\.|$)", "", name)


def _spellings(name: str) -> Iterator[str]:
    """Yield ever shorter names: `libfoo.so.1.2`, then `libfoo.so.1`, `libfoo.so` and `libfoo`."""
    yield name
    name = original_name(name)
    while name:
        yield name
        name = name.rpartition(".")[0]


def matching_pattern(name: str, patterns: Iterable[str]) -> str | None:
    """Return the first glob that names this library, whatever version or digest its file name carries."""
    fold = str.lower if name.lower().endswith(".dll") else str
    spellings = [fold(spelling) for spelling in _spellings(name[:255])]
    return next((glob for glob in patterns if any(fnmatchcase(each, fold(glob)) for each in spellings)), None)


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    # The first letters rule out nearly every pattern, which spares compiling them.
    start = name[:4].lower()
    return matching_pattern(name, (glob for glob in patterns if glob[:4].lower() == start)) is not None


def is_driver_library(name: str) -> bool:
    return _is_among(name, DRIVER_LIBRARIES + _DRIVER_DLLS)


def vendor_of_library(name: str) -> str | None:
    """Return `CUDA` or `ROCm` for a library of that toolkit."""
    spell = _dlls if name.lower().endswith(".dll") else _shared_objects
    toolkits = {"CUDA": _CUDA, "ROCm": _ROCM}
    return next((toolkit for toolkit, stems in toolkits.items() if _is_among(name, spell(stems))), None)
