"""Wheels from PyPI that nobody here built, against cuobjdump, LLVM's tools and pyelftools."""

import re
import subprocess
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from wheelyard.audit.policy import Policy
from wheelyard.audit.wheel import audit_wheel

pytestmark = pytest.mark.slow
BITSANDBYTES = "bitsandbytes==0.50.2"


def fetch(folder, requirement, platform):
    """Audit a wheel, and unpack it into `folder`."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run(
        [*command, "--python-version=3.11", f"--platform={platform}", "-d", folder, requirement], check=True
    )
    (path,) = folder.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    return audit_wheel(path, Policy())


def dynamic_entries(path):
    with path.open("rb") as stream:
        tags = list(next(ELFFile(stream).iter_segments("PT_DYNAMIC")).iter_tags())
    paths = [getattr(tag, "rpath", None) or getattr(tag, "runpath", None) for tag in tags]
    needed = [tag.needed for tag in tags if hasattr(tag, "needed")]
    return needed, [each for joined in paths if joined for each in joined.split(":")]


def test_bitsandbytes_has_both_vendors_code(tmp_path, compilers):
    result = fetch(tmp_path, BITSANDBYTES, "manylinux_2_24_x86_64")
    assert len(result.libraries) == 16
    cuobjdump = compilers.prefix("cuda-version=12.9") / "bin/cuobjdump"  # 13.2's rejects some CUDA 12.1 code
    for library in result.libraries:
        path = tmp_path / library.path
        assert (library.needed, library.rpath) == dynamic_entries(path)
        if "_cuda" in library.path:
            assert set(library.archs) == compilers.cuobjdump_archs(path, cuobjdump) > {"sm_80"}
        elif "_rocm" in library.path:
            assert set(library.archs) == compilers.llvm_archs(path) > {"gfx942"}
        else:
            assert library.archs == []
    assert [coverage.vendor for coverage in result.gpus] == ["cuda", "rocm"]


def test_bitsandbytes_for_windows(tmp_path, compilers):
    result = fetch(tmp_path, BITSANDBYTES, "win_amd64")
    assert {"sm_120", "gfx1100"} < set(result.archs)
    for library in result.libraries:
        imports = compilers.run("llvm-readobj", "--coff-imports", tmp_path / library.path)
        assert library.needed == re.findall(r"^Import \{\n  Name: (\S+)", imports, re.MULTILINE)


@pytest.mark.parametrize(
    "platform", ["manylinux_2_28_x86_64", "musllinux_1_2_aarch64", "macosx_14_0_arm64", "win_amd64"]
)
def test_numpy_passes(tmp_path, platform):
    result = fetch(tmp_path, "numpy==2.4.6", platform)
    assert result.findings == [] and result.archs == [] and len(result.libraries) >= 19
    assert all(library.licenses for library in result.libraries if "openblas" in library.path)
