"""What real projects turned out to expect of the compiler wrappers."""

import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


PARTS = st.sampled_from(["a", "b.c", "[a]", " ", "$x", "'", "\\", "|", ")", "/"])


@settings(max_examples=100)
@given(st.lists(PARTS | st.sampled_from("*?"), min_size=1, max_size=4).map("".join), st.data())
def test_a_pattern_of_build_flags_matches_as_the_manual_says(pattern, data):
    """`*` also crosses directories, nothing but `*` and `?` is special, and a bare name matches anywhere."""
    meant = re.sub(r"\*\*/", "*", pattern)
    expression = "".join({"*": ".*", "?": "."}.get(each, re.escape(each)) for each in meant)
    expression = expression if "/" in pattern else f"(.*/)?{expression}"
    fitting = re.sub(r"[*?]", "a", meant)
    paths = [fitting, f"d/{fitting}", f"{fitting}x", *data.draw(st.lists(st.lists(PARTS).map("".join)))]
    script = (
        f"for file; do case $file in {compilers._case_pattern(pattern)}) echo 1 ;; *) echo 0 ;; esac; done"
    )
    matched = subprocess.run(["sh", "-c", script, "sh", *paths], capture_output=True, text=True, check=True)
    assert matched.stdout.split() == [str(int(bool(re.fullmatch(expression, path)))) for path in paths]
