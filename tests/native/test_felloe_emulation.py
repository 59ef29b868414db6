"""Runs the real GPU source on the host, under AddressSanitizer. This is not a run on hardware."""

import os
import re
import sys
import textwrap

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
    toolchain.run(
        *toolchain.cxx, "-shared", *SANITIZE, *kernels, "emulator.o", "-ldl", "-o", "libemulated.so"
    )
    sanitizer = os.path.realpath(toolchain.run(*toolchain.cc, "-print-file-name=libasan.so").strip())
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "WHEELYARD"))
    }
    return {
        **variables,
        "FELLOE_GPU_LIBRARY": str(toolchain.folder / "libemulated.so"),
        "EMULATED_WARP_WIDTH": "32",
        "EMULATED_MULTIPROCESSORS": "132",  # As many as an H100 has.
        "LD_PRELOAD": sanitizer,
        "LD_LIBRARY_PATH": os.path.dirname(sanitizer),
        # Python keeps memory at exit, and fibers do not carry the fake stacks of the second check.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
    }


def run_gpu_tests(toolchain, environment, selection):
    """Returns how many passed. Without the cache of memory, the sanitizer sees where each tensor ends."""
    options = [
        "-q",
        "--tb=short",
        "-s",
        "-p",
        "no:cacheprovider",
        "-c",
        os.devnull,
        "-m",
        "gpu",
        "-k",
        selection,
    ]
    tests = toolchain.root / "tests" / "runtime"
    output = toolchain.run(
        sys.executable, "-m", "pytest", *options, tests, env={**environment, "FELLOE_GPU_CACHE": "0"}
    )
    return int(re.search(r"(\d+) passed", output)[1])


@pytest.fixture
def run_script(toolchain, environment):
    """Runs a script in which `gpu` makes a tensor on the device, and `counter` gives an emulator's count."""
    prelude = """
        import ctypes, os, felloe, numpy as np
        emulator = ctypes.CDLL(os.environ["FELLOE_GPU_LIBRARY"])
        counter = lambda name: ctypes.c_int64.in_dll(emulator, f"emulated_{name}")
        gpu = lambda data: felloe.tensor(data, device="gpu:0")
    """

    def run(script, **variables):
        source = textwrap.dedent(prelude) + textwrap.dedent(script)
        return toolchain.run(sys.executable, "-c", source, env={**environment, **variables})

    return run


# With one multiprocessor, small tensors already make the kernels stride over their grids.
@pytest.mark.parametrize(("warp_width", "multiprocessors"), [("32", "132"), ("64", "1")])
def test_the_gpu_suite_passes(toolchain, environment, warp_width, multiprocessors):
    device = {"EMULATED_WARP_WIDTH": warp_width, "EMULATED_MULTIPROCESSORS": multiprocessors}
    assert run_gpu_tests(toolchain, {**environment, **device}, "not classifier") > 250


def test_the_gpu_suite_fails_without_a_device(toolchain, environment):
    with pytest.raises(AssertionError, match="no GPU was found"):
        run_gpu_tests(
            toolchain, {**environment, "FELLOE_GPU_LIBRARY": "absent.so"}, "test_powers_by_a_scalar"
        )


def test_the_pool_splits_joins_and_gives_back_its_memory(run_script):
    run_script("""
        def megabytes(count):
            return gpu(np.zeros(count << 17))

        for count in (*range(10, 101, 10), *range(100, 0, -10)):
            megabytes(count)
        assert counter("allocated_bytes").value == 100 << 20
        allocations = counter("allocations").value
        parts = [megabytes(20) for _ in range(5)]
        del parts[::2]
        parts.clear()
        megabytes(100)
        assert counter("allocations").value == allocations

        random, live = np.random.default_rng(0), {}
        for step in range(400):
            size = random.integers(1, 2 ** random.integers(1, 20))
            live[random.integers(30)] = step, gpu(np.full(size, step))
        assert all((tensor.numpy() == step).all() for step, tensor in live.values())
        live.clear()
        assert megabytes(256).to("cpu").size
        assert (felloe.ones(3, device="gpu:0").to("gpu:1") + 1).tolist() == [2, 2, 2]
    """)


def test_only_a_full_device_is_out_of_memory(run_script):
    output = run_script("""
        kept = gpu(np.zeros(200 << 17))
        for broken in (0, 1):
            counter("device_is_broken").value = broken
            try:
                gpu(np.zeros(100 << 17))
            except felloe.FelloeError as error:
                print(error.code.name, error)
    """)
    full, broken = output.splitlines()
    assert full.startswith("RESOURCE_EXHAUSTED cannot allocate 104857600 bytes")
    assert broken.startswith("INTERNAL") and broken.endswith("failed: invalid value")


def test_a_scalar_costs_no_launch(run_script):
    run_script("""
        x = gpu(np.arange(2048.0))
        before = counter("launches").value
        y = felloe.where(x > 1, 3 - x * 2, 0.5) ** 2
        assert counter("launches").value - before == 5
        assert y.tolist()[:4] == [0.25, 0.25, 1, 9]
    """)


def test_long_thin_work_is_spread_over_the_device(run_script):
    run_script("""
        array = np.random.default_rng(0).integers(-2, 3, (40_000, 12)).astype("float32")
        x = gpu(array)
        line = x.reshape(-1)
        for work, expected in [
            (lambda: line @ line, array.ravel() @ array.ravel()),
            (lambda: x.T @ x, array.T @ array),
            (lambda: felloe.softmax(line[None]), felloe.softmax(array.reshape(1, -1)).numpy()),
        ]:
            counter("widest_grid").value = 0
            np.testing.assert_allclose(work().numpy(), expected, rtol=1e-5)
            assert counter("widest_grid").value >= 132
    """)


def test_the_vendors_blas_is_used_where_it_is_installed(toolchain, environment, run_script):
    toolchain.run(
        *toolchain.cxx, "-O2", "-shared", "-fPIC", toolchain.here / "emulation/blas.cc", "-o", "libblas.so"
    )
    library = str(toolchain.folder / "libblas.so")
    assert run_gpu_tests(toolchain, {**environment, "FELLOE_GPU_BLAS": library}, "matmul") >= 5
    script = """
        assert (gpu([[1.0, 2.0]]) @ gpu([[3.0], [4.0]])).item() == 11
        blas = ctypes.CDLL(os.environ["FELLOE_GPU_BLAS"])
        assert ctypes.c_int64.in_dll(blas, "emulated_products").value == 1
    """
    run_script(script, FELLOE_GPU_BLAS=library)
    with pytest.raises(AssertionError, match="FELLOE_GPU_BLAS names no BLAS library"):
        run_script(script, FELLOE_GPU_BLAS="absent.so")
