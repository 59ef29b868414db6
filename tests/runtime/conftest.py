import os
import subprocess
import sys
import textwrap

import pytest

import felloe


def pytest_configure(config):
    # ThreadSanitizer cannot see how the threads of NumPy's OpenBLAS synchronise, and reports races in it.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line(
        "markers", "needs(part): needs an optional part of the build, as build_info() names it"
    )


def expects_a_gpu(config):
    """The GPU tests were asked for by their marker, or the machine has the driver that this build is for."""
    driver = {"cuda": "/dev/nvidiactl", "hip": "/dev/kfd"}.get(felloe.build_info()["backend"], "")
    return config.option.markexpr == "gpu" or os.path.exists(driver)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and felloe.no_gpu_reason():
        if expects_a_gpu(item.config):
            pytest.fail(f"no GPU was found: {felloe.no_gpu_reason()}", pytrace=False)
        pytest.skip(felloe.no_gpu_reason())
    for marker in item.iter_markers("needs"):
        if not felloe.build_info()[marker.args[0]]:
            pytest.skip(f"this build has no {marker.args[0]}")


@pytest.fixture(params=["cpu:0", pytest.param("gpu:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def run_python():
    """Runs a script in a new interpreter, which must exit with 0, and returns its output."""

    def run(script, *arguments, env=None):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
