"""Runs the real GPU source on the host, under AddressSanitizer. This is not a run on hardware."""

import os
import re
import sys

import pytest

SANITIZE = ["-fsanitize=address,alignment", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="module")
def environment(toolchain):
    source, emulation = toolchain.root / "runtime" / "src", toolchain.here / "emulation"
    flags = [
        *toolchain.cxx,
        "-std=c++17",
        "-g1",
        "-fPIC",
        "-fvisibility=hidden",
        f"-I{source}",
        f"-I{emulation}",
        "-c",
    ]
    kernels = {f"{path.stem}.o": path for path in source.glob("gpu/*.cu")}
    for name, path in kernels.items():
        toolchain.run(*flags, "-Og", *SANITIZE, "-DFELLOE_HIP", "-x", "c++", path, "-o", name)
    toolchain.run(*flags, "-O2", emulation / "emulator.cc", "-o", "emulator.o")
    toolchain.run(*toolchain.cxx, "-shared", *SANITIZE, *kernels, "emulator.o", "-o", "libemulated.so")
    sanitizer = os.path.realpath(toolchain.run(*toolchain.cc, "-print-file-name=libasan.so").strip())
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "WHEELYARD"))
    }
    return {
        **variables,
        "FELLOE_GPU_LIBRARY": str(toolchain.folder / "libemulated.so"),
        "LD_PRELOAD": sanitizer,
        "LD_LIBRARY_PATH": os.path.dirname(sanitizer),
        # Python keeps memory at exit, and fibers do not carry the fake stacks of the second check.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }


@pytest.mark.parametrize("warp_width", ["32", "64"])
def test_the_gpu_suite_passes(toolchain, environment, warp_width):
    output = toolchain.run(
        *(
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-s",
            "-p",
            "no:cacheprovider",
            "-c",
            os.devnull,
        ),
        *(toolchain.root / "tests" / "runtime", "-m", "gpu", "-k", "not classifier"),
        env={**environment, "EMULATED_WARP_WIDTH": warp_width, "FELLOE_GPU_CACHE": "0"},
    )
    assert int(re.search(r"(\d+) passed", output)[1]) > 150


def test_the_allocator_reuses_blocks_and_gives_them_back_when_memory_runs_out(toolchain, environment):
    script = """if True:
        import ctypes, felloe, numpy

        def address(tensor):
            pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
            pointer_in.restype = ctypes.POINTER(ctypes.c_void_p)
            pointer_in.argtypes = [ctypes.py_object, ctypes.c_char_p]
            capsule = tensor.__dlpack__()
            return pointer_in(capsule, b"dltensor")[0]

        def megabytes(count):
            return felloe.tensor(numpy.zeros(count << 17), device="gpu:0")

        assert address(felloe.ones(1000, device="gpu:0")) == address(felloe.ones(1001, device="gpu:0"))
        megabytes(100)
        kept = megabytes(200)
        try:
            megabytes(100)
        except MemoryError as error:
            print(error)
        print((felloe.ones(3, device="gpu:0").to("gpu:1") + 1).tolist())
    """
    output = toolchain.run(sys.executable, "-c", script, env={**environment, "EMULATED_WARP_WIDTH": "32"})
    assert "cannot allocate 104857600 bytes" in output and "[2.0, 2.0, 2.0]" in output
