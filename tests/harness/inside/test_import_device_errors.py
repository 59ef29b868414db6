"""An import error is excused only if it reports a missing GPU, and the driver agrees that there is none."""

import sys
import venv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripted_gpus import install_driver
from subjects import lay_out
from wheelyard.inside.messages.import_job import ImportJob
from wheelyard.inside.step_programs import imports
from wheelyard.inside.step_programs.attempts import describe_chain
from wheelyard.inside.step_programs.device_errors import vendors_reported_missing
from wheelyard.inside.step_programs.import_rounds import Planned, try_all

NO_LIBCUDA = "libcuda.so.1: cannot open shared object file: No such file or directory"
NO_DEVICE = "cudaErrorNoDevice: no CUDA-capable device is detected"


def vendors(error, cause=None):
    error.__cause__ = cause
    return vendors_reported_missing(describe_chain(error))


@pytest.mark.parametrize(
    ("vendor", "error"),
    [
        ("cuda", ImportError(NO_LIBCUDA, name="_core")),
        ("cuda", OSError(NO_LIBCUDA)),
        ("cuda", RuntimeError(NO_DEVICE)),
        ("cuda", RuntimeError("CUDA driver version is insufficient for CUDA runtime version")),
        ("cuda", RuntimeError("Found no NVIDIA driver on your system. Please check that you have")),
        ("cuda", RuntimeError("No CUDA GPUs are available")),
        (
            "cuda",
            RuntimeError("CUDA driver is a stub library"),
        ),
        ("cuda", ImportError("cuInit(0) failed with error 100")),
        ("cuda", RuntimeError("CUDA error 35")),
        ("cuda", RuntimeError("Failed to dlopen libcuda.so.1")),
        ("cuda", type("CudaSupportError", (ImportError,), {})("Error at driver init")),
        ("cuda", type("DynamicLibNotFoundError", (RuntimeError,), {})('"cuda" is an NVIDIA driver library')),
        ("cuda", AssertionError("CUDA is not available")),
        ("rocm", RuntimeError("No HIP GPUs are available")),
        ("rocm", RuntimeError("hipErrorNoDevice")),
        ("rocm", RuntimeError("hipGetDeviceCount: 100")),
        ("rocm", FileNotFoundError(2, "No such file or directory", "/dev/kfd")),
    ],
    ids=repr,
)
def test_a_missing_gpu_is_recognised_also_behind_a_wrapper(vendor, error):
    assert vendors(error) == vendors(ImportError("cannot start"), error) == {vendor}


@pytest.mark.parametrize(
    "error",
    [
        SyntaxError("invalid syntax (cuda.py, line 3)"),
        ImportError("cannot import name 'cudaErrorNoDevice' from 'pkg.cuda'", name="pkg.cuda"),
        ImportError("_cuda.so: undefined symbol: cuInit", name="_cuda"),
        ImportError("libcudart.so.12: cannot open shared object file", name="_core"),
        OSError("libamdhip64.so.5: cannot open shared object file"),
        NameError("name 'device' is not defined"),
        FileNotFoundError(2, "No such file or directory", "pkg/cuda/kernels.ptx"),
        ValueError("unknown device 'gpu0'"),
        RuntimeError("the CUDA block size 100 is not a power of two"),
        RuntimeError("CUDA error 209: no kernel image is available for execution on the device"),
        RuntimeError("no GPU kernels were packaged"),
        RuntimeError("cudaErrorInvalidValue"),
        AssertionError("Torch not compiled with CUDA enabled"),
    ],
    ids=repr,
)
def test_other_errors_that_mention_gpus_are_not(error):
    assert vendors(error) == vendors(ImportError("cannot start"), error) == set()


@settings(derandomize=True, max_examples=50)
@given(st.sampled_from([NameError, AttributeError, KeyError, TypeError, SyntaxError]), st.text())
def test_a_programming_error_is_never_excused(kind, text):
    assert vendors(kind(f"{text} {NO_DEVICE}"), RuntimeError(NO_DEVICE)) == set()


@pytest.mark.parametrize(
    ("gpus", "driver_version", "is_gpu_variant", "excused"),
    [
        ("", 13020, True, True),
        ("gfx942", 13020, True, True),
        ("86", 12040, True, True),
        ("86", 13020, True, False),
        ("", 13020, False, False),
    ],
)
def test_the_driver_decides(tmp_path, monkeypatch, gpus, driver_version, is_gpu_variant, excused):
    install_driver(tmp_path / "driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"))
    monkeypatch.setenv("STAND_IN_GPUS", gpus)
    monkeypatch.setenv("STAND_IN_VERSION", str(driver_version))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    modules = {"wants_gpu": f"raise RuntimeError({NO_DEVICE!r})", "cuda": "device"}
    version = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    venv.create(tmp_path / "env", symlinks=True)
    lay_out(
        tmp_path / f"env/lib/{version}/site-packages", {f"{name}.py": text for name, text in modules.items()}
    )
    for name in ("tmp", "home"):
        (tmp_path / name).mkdir()
    job = ImportJob("", "", list(modules), [], [], is_gpu_variant, 13000, [], None)
    plan = [Planned("module", name, f"{name}.py", is_package=True) for name in modules]
    outcomes = try_all(imports.importer_for(tmp_path, job), plan)
    wants_gpu, broken = (imports.judge(tmp_path, each, outcomes[n], job) for n, each in enumerate(plan))
    assert wants_gpu == (("", True) if excused else (f"RuntimeError: {NO_DEVICE}", False))
    assert broken == ("NameError: name 'device' is not defined", False)
