"""What real projects turned out to expect of the build step."""

import os
import subprocess

import pytest

from wheelyard.base.digests import Digests
from wheelyard.inside.wheelyard_steps import compilers
from wheelyard.project.sources import Sources


@pytest.mark.parametrize("is_sdist", [True, False])
def test_only_an_sdist_keeps_the_generated_sources_that_git_would_ignore(subject, tmp_path, is_sdist):
    subject.write({".gitignore": "*.cxx\n", "src/generated.cxx": "", "src/stale.so": ""})
    subject.write({"PKG-INFO": "Name: demo\n"} if is_sdist else {})
    listing = Sources(subject.root, Digests(tmp_path / "digests")).listing(["src"])
    assert list(listing) == (["src/generated.cxx"] if is_sdist else [])


def test_cuda_home_takes_what_it_lacks_from_nvidias_python_packages(subject):
    packages = "work/env/lib/python3.12/site-packages/nvidia/cu13"
    subject.write(dict.fromkeys(["kit/bin/nvcc", "kit/include/cuda.h", "kit/lib64/libcudart.so"], "toolkit"))
    theirs = ["include/cuda.h", "include/cusparse.h", "lib/libcudart.so.13", "lib/libcublas.so.13"]
    subject.write({f"{packages}/{name}": "package" for name in theirs})
    home = compilers._cuda_home(subject.root / "work", subject.root / "kit/bin/nvcc")
    seen = ["include/cuda.h", "lib64/libcudart.so", "include/cusparse.h", "lib64/libcublas.so"]
    assert [(home / name).read_text() for name in seen] == ["toolkit", "toolkit", "package", "package"]


@pytest.mark.parametrize(("words", "output"), [(["echo", "compiled"], "compiled"), (["-s"], "real -s")])
def test_a_builds_own_ccache_steps_aside_for_a_compiler(tmp_path, words, output):
    stand_in = tmp_path / "ccache"
    stand_in.write_text(compilers._CCACHE_STAND_IN.format("echo real"))
    done = subprocess.run(["sh", stand_in, *words], env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.stdout.strip() == output
