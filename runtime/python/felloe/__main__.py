"""`python -m felloe` prints what a bug report needs, or the flags that compile a C program against felloe."""

import argparse
import os
import platform
import shlex
import sys
from importlib import metadata

import felloe

# By name, not by prefix, so that a report never carries someone's secret.
_VARIABLES = (
    "FELLOE_NUM_THREADS",
    "FELLOE_CPU_LIMIT",
    "FELLOE_GPU_BLAS",
    "FELLOE_GPU_CACHE",
    "FELLOE_GPU_LIBRARY",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "OPENBLAS_CORETYPE",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
)


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _report() -> str:
    lines = ["Build", f"  wheel: {_installed('felloe')}"]
    for key, value in felloe.build_info().items():
        text = ", ".join(value) if isinstance(value, list) else str(value)
        lines.append(f"  {key}: {text or 'none'}")
    lines.append("Devices")
    lines += [f"  {device} ({device.memory_bytes / 2**30:.1f} GiB)" for device in felloe.devices()]
    if reason := felloe.no_gpu_reason():
        lines.append(f"  no GPU: {reason}")
    lines += [
        "Environment",
        f"  python: {platform.python_implementation()} {platform.python_version()} at {sys.executable}",
        f"  platform: {platform.platform()}",
        f"  threads: {felloe.thread_count()}",
        f"  numpy: {_installed('numpy')}",
    ]
    lines += [f"  {name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m felloe", description=__doc__)
    parser.add_argument("--cflags", action="store_true", help="print the compiler's flags instead")
    parser.add_argument("--ldflags", action="store_true", help="print the linker's flags instead")
    options = parser.parse_args()
    flags = [f"-I{felloe.get_include()}"] if options.cflags else []
    if options.ldflags:
        flags += [f"-L{felloe.get_library_dir()}", f"-Wl,-rpath,{felloe.get_library_dir()}", "-lfelloe"]
    print(shlex.join(flags) or _report())


if __name__ == "__main__":
    main()
