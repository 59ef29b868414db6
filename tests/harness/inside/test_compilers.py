"""What real projects turned out to expect of the compiler wrappers."""

import os
import subprocess

import pytest

from subjects import lay_out
from wheelyard.inside.step_programs import compilers


def test_cuda_home_takes_what_it_lacks_from_nvidias_python_packages(tmp_path):
    packages = "work/env/lib/python3.12/site-packages/nvidia/cu13"
    lay_out(
        tmp_path, dict.fromkeys(["kit/bin/nvcc", "kit/include/cuda.h", "kit/lib64/libcudart.so"], "toolkit")
    )
    theirs = ["include/cuda.h", "include/cusparse.h", "lib/libcudart.so.13", "lib/libcublas.so.13"]
    lay_out(tmp_path, {f"{packages}/{name}": "package" for name in theirs})
    lay_out(tmp_path, {"work/bin/nvcc": "wrapper"})
    home = compilers._cuda_home(tmp_path / "work", tmp_path / "kit/bin/nvcc")
    seen = ["include/cuda.h", "lib64/libcudart.so", "include/cusparse.h", "lib64/libcublas.so"]
    assert [(home / name).read_text() for name in seen] == ["toolkit", "toolkit", "package", "package"]
    assert (home / "bin/nvcc").read_text() == "wrapper"


@pytest.mark.parametrize(("words", "output"), [(["echo", "compiled"], "compiled"), (["-s"], "real -s")])
def test_a_builds_own_ccache_steps_aside_for_a_compiler(tmp_path, words, output):
    stand_in = tmp_path / "ccache"
    stand_in.write_text(compilers._CCACHE_STAND_IN.format("echo real"))
    done = subprocess.run(["sh", stand_in, *words], env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.stdout.strip() == output
