"""Stand-ins for `nvidia-smi` and for the vendors' driver libraries."""

import functools
import string
import subprocess
import tempfile
from pathlib import Path

from wheelyard.toolchains.conda import ensure_prefix
from wheelyard.toolchains.lock import read_lock


def script_nvidia_smi(folder, count=4):
    """GPU 0 is `GPU-aaaa`, GPU 1 is `GPU-bbbb`, and so on. The last is divided into one MIG instance."""
    uuids = [f"GPU-{letter * 4}" for letter in string.ascii_lowercase[:count]]
    rows = [f"{index}, {uuid}, 9.0, 580.1, NVIDIA H100" for index, uuid in enumerate(uuids)]
    listed = [f"GPU {index}: NVIDIA H100 (UUID: {uuid})" for index, uuid in enumerate(uuids)]
    listed.append("  MIG 1g.10gb     Device  0: (UUID: MIG-1234)")
    folder.mkdir(exist_ok=True)
    program = folder / "nvidia-smi"
    query, listing = "\n".join(rows), "\n".join(listed)
    program.write_text(f"#!/bin/sh\nif [ \"$1\" = -L ]; then echo '{listing}'; else echo '{query}'; fi\n")
    program.chmod(0o755)


@functools.cache
def _compiled_driver():
    locked = read_lock(Path(__file__).parents[1] / "harness/audit/compilers.lock")
    prefix = ensure_prefix(next(each for each in locked if "cuda-nvcc" in each.specs))
    source = Path(__file__).with_name("stand_in_driver.c")
    with tempfile.TemporaryDirectory() as folder:
        compiler = prefix / "bin/x86_64-conda-linux-gnu-gcc"
        subprocess.run([compiler, "-shared", "-fPIC", "-o", f"{folder}/driver.so", source], check=True)
        return Path(folder, "driver.so").read_bytes()


def install_driver(folder):
    """Both vendors' libraries. stand_in_driver.c says which variables they obey."""
    folder.mkdir(exist_ok=True)
    for name in ("libcuda.so.1", "libhsa-runtime64.so.1"):
        (folder / name).write_bytes(_compiled_driver())
    return folder


# What a program does before it runs its first kernel.
OPEN_CUDA = (
    "import ctypes; driver = ctypes.CDLL('libcuda.so.1'); assert driver.cuInit(0) == 0; "
    "driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)"
)
