from pathlib import Path

import pytest

from wheelyard.base.errors import UnusableEnvironment
from wheelyard.gpu.toolkits import CUDA_LIBRARIES, find_cuda, find_cuda_library, find_rocm

CUDNN, NCCL, TENSORRT = CUDA_LIBRARIES


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def defines(**macros):
    return "".join(f"#define {name} {value} //!< a comment\n" for name, value in macros.items())


def cuda(base, major, minor, nvcc=True):
    write(base / "include/cuda.h", defines(CUDA_VERSION=major * 1000 + minor * 10))
    write(base / f"lib64/libcudart.so.{major}")
    if nvcc:
        write(base / "bin/nvcc", f"#!/bin/sh\necho 'Cuda compilation tools, release {major}.{minor}, V1'\n")
    return base


@pytest.fixture(autouse=True)
def _no_python_packages(monkeypatch):
    monkeypatch.setattr("wheelyard.gpu.toolkits.sys", type("sys", (), {"path": []}))


def test_versions_compare_as_numbers(tmp_path):
    for minor in (1, 9, 10):
        cuda(tmp_path / f"usr/local/cuda-12.{minor}", 12, minor)
    search = find_cuda({}, tmp_path)
    assert [toolkit.release for toolkit in search.candidates] == ["12.10", "12.9", "12.1"]
    assert search.require("12.1").compiler == tmp_path / "usr/local/cuda-12.1/bin/nvcc"
    assert search.require("12").release == "12.10"


def test_order_is_cuda_home_then_path_then_the_usual_link(tmp_path):
    (tmp_path / "usr/local/cuda").parent.mkdir(parents=True)
    (tmp_path / "usr/local/cuda").symlink_to(cuda(tmp_path / "usr/local/cuda-12.2", 12, 2))
    cuda(tmp_path / "usr/local/cuda-13.0", 13, 0)
    environ = {"CUDA_HOME": str(cuda(tmp_path / "my [café] cuda", 11, 8))}
    environ["PATH"] = str(cuda(tmp_path / "module", 12, 0) / "bin")
    releases = [toolkit.release for toolkit in find_cuda(environ, tmp_path).candidates]
    assert releases == ["11.8", "12.0", "12.2", "13.0"]


def test_the_list_replaces_the_defaults(tmp_path):
    cuda(tmp_path / "usr/local/cuda", 13, 0)
    listed = cuda(tmp_path / "listed", 12, 4)
    environ = {
        "WHEELYARD_CUDA_PATHS": f" {tmp_path}/gone, {listed} ,",
        "CUDA_HOME": f"{tmp_path}/usr/local/cuda",
    }
    search = find_cuda(environ, tmp_path)
    assert [toolkit.root for toolkit in search.candidates] == [listed]
    assert search.searched == (f"{tmp_path}/gone", str(listed))
    assert "gone, which does not exist" in search.notes[0] and "CUDA_HOME is not used" in search.notes[1]


def test_failure_says_where_it_looked_and_what_it_found(tmp_path):
    cuda(tmp_path / "opt/cuda", 12, 10)
    search = find_cuda({"CUDA_HOME": f"{tmp_path}/empty"}, tmp_path)
    assert "CUDA_HOME" in search.notes[0]
    with pytest.raises(UnusableEnvironment, match=r"no CUDA 12\.1 toolkit in .*empty.*cuda-\*.*found 12\.10"):
        search.require("12.1")


def test_nvidias_python_packages(tmp_path):
    packages = tmp_path / "venv/lib/python3.12/site-packages"
    cuda(packages / "nvidia/cuda_runtime", 12, 8, nvcc=False)
    write(
        packages / "nvidia/cudnn/include/cudnn_version.h",
        defines(CUDNN_MAJOR=9, CUDNN_MINOR=10, CUDNN_PATCHLEVEL=2),
    )
    write(packages / "nvidia/cudnn/lib/libcudnn.so.9")
    write(packages / "tensorrt_libs/libnvinfer.so.10")
    environ = {"VIRTUAL_ENV": str(tmp_path / "venv")}
    assert find_cuda_library(CUDNN, environ, tmp_path).found.version == (9, 10, 2)
    assert find_cuda_library(TENSORRT, environ, tmp_path).found.version == (10,)
    with pytest.raises(UnusableEnvironment, match=r"12\.8 with no compiler"):
        find_cuda(environ, tmp_path).require()


def test_a_librarys_parts_may_lie_apart_but_must_have_one_major_version(tmp_path):
    macros = defines(TRT_MAJOR_ENTERPRISE=10, NV_TENSORRT_MAJOR="TRT_MAJOR_ENTERPRISE", NV_TENSORRT_MINOR=13)
    write(tmp_path / "a/include/x86_64-linux-gnu/NvInferVersion.h", macros)
    write(tmp_path / "a/lib/libnvinfer.so.100")
    (tmp_path / "a/lib/libnvinfer.so").symlink_to("libnvinfer.so.100")
    right = write(tmp_path / "b/lib/x86_64-linux-gnu/libnvinfer.so.10.13.0")
    found = find_cuda_library(TENSORRT, {"WHEELYARD_CUDA_PATHS": f"{tmp_path}/a,{tmp_path}/b"}).found
    assert (found.version, found.library) == ((10, 13), right)


@pytest.mark.parametrize("library", CUDA_LIBRARIES, ids=lambda library: library.name)
@pytest.mark.parametrize("ending", ["", "/lib64/"])
def test_older_variables_win_and_point_to_the_list(tmp_path, library, ending):
    for folder, major in (("listed", 1), ("older", 2)):
        write(tmp_path / folder / "include" / library.headers[-1], defines(**{library.macros[0]: major}))
        write(tmp_path / folder / f"lib64/{library.stem}.so.{major}")
    environ = {"WHEELYARD_CUDA_PATHS": f"{tmp_path}/listed", library.variable: f"{tmp_path}/older{ending}"}
    search = find_cuda_library(library, environ)
    assert search.found.version == (2,) and search.found.include and search.found.library
    assert library.variable in search.notes[0] and "WHEELYARD_CUDA_PATHS" in search.notes[0]


def test_nccl_has_a_variable_for_its_header(tmp_path):
    write(tmp_path / "headers/nccl.h", defines(NCCL_MAJOR=2, NCCL_MINOR=27, NCCL_PATCH=5))
    library = write(tmp_path / "usr/lib/libnccl.so.2")
    search = find_cuda_library(NCCL, {"NCCL_HDR_PATH": f"{tmp_path}/headers"}, tmp_path)
    assert (search.found.version, search.found.library) == ((2, 27, 5), library)
    assert "NCCL_HDR_PATH" in search.notes[0]


def test_rocm_in_amds_layout_and_in_debians(tmp_path):
    write(tmp_path / "opt/rocm-6.10.1/.info/version", "6.10.1-120\n")
    write(tmp_path / "usr/include/hip/hip_version.h", defines(HIP_VERSION_MAJOR=5, HIP_VERSION_MINOR=7))
    for base in ("opt/rocm-6.10.1", "usr"):
        write(tmp_path / base / "bin/hipcc")
    assert [toolkit.version for toolkit in find_rocm({}, tmp_path).candidates] == [(6, 10, 1), (5, 7)]
    assert find_rocm({"ROCM_PATH": f"{tmp_path}/usr"}, tmp_path).require().release == "5.7"


def test_a_real_toolkit_from_conda_forge():
    from wheelyard.toolchains.conda import ensure_prefix
    from wheelyard.toolchains.lock import read_lock

    locked = read_lock(Path(__file__).parents[1] / "audit/compilers.lock")
    prefix = ensure_prefix(next(each for each in locked if "cuda-nvcc" in each.specs))
    toolkit = find_cuda({"WHEELYARD_CUDA_PATHS": str(prefix)}).require("13.2")
    assert (toolkit.include / "cuda_runtime.h").is_file() and toolkit.library.name.startswith(
        "libcudart.so.13"
    )
