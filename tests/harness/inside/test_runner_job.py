"""The supervisor as `wheelyard run` starts it."""

import shutil
import subprocess
import sys

import pytest

from runner_suites import Suite
from wheelyard.base.files import write_atomically
from wheelyard.base.places import inside_folder
from wheelyard.inside.messages.job_spec import SuiteJob
from wheelyard.results.job import encode_job, runner_requirements, supervisor_command
from wheelyard.results.suite import read_results


def supervise(suite, job, python=sys.executable, **variables):
    results = suite.folder.parent / "results"
    inside = shutil.copytree(inside_folder(), suite.folder.parent / "inside")
    write_atomically(results / "job.json", encode_job(job))
    suite.finish(suite.start(supervisor_command(python, inside, results), **variables))
    return read_results(results.rename(results.with_name("moved")))


def test_results_can_be_read_anywhere(tmp_path):
    source = """
        import sys, iniconfig, pytest
        from witness import first_time
        def test_alone(): assert "wheelyard" not in sys.modules
        def test_flaky(): assert not first_time("flaky")
        @pytest.mark.gpu
        def test_device(): pass
    """
    job = SuiteJob(paths=("tests",), retries=1, target="py311-cuda12", wheel_modules=("iniconfig",))
    result = supervise(Suite(tmp_path, {"tests/test_a.py": source}), job)
    assert (result.ok, result.has_flaky_tests, result.gpu_ran, result.gpu_not_run) == (True, True, 0, 1)
    assert result.summary == "1 passed, 1 flaky, 1 not-run"
    assert {test.target for test in result.tests} == {"py311-cuda12"}


def test_a_copy_of_the_source_that_shadows_the_wheel_fails_the_run(tmp_path):
    files = {"tests/execnet/__init__.py": "", "tests/test_a.py": "def test_a(): import execnet"}
    result = supervise(Suite(tmp_path, files), SuiteJob(wheel_modules=("execnet",)), PYTEST_PLUGINS="")
    assert (result.ok, result.summary) == (False, "1 passed")
    assert "tests/execnet/__init__.py, not from the installed wheel" in result.reasons[0]


def test_an_environment_without_pytest_is_unusable(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    result = supervise(Suite(tmp_path, {}), SuiteJob(), python=tmp_path / "bare/bin/python")
    assert result.exit_code == 3
    assert "lacks pytest" in result.reasons[0]


def test_a_supervisor_that_never_started_is_not_ok(tmp_path):
    (tmp_path / "job.json").write_bytes(encode_job(SuiteJob()))
    assert "did not start" in read_results(tmp_path).reasons[0]


@pytest.mark.parametrize(
    ("job", "extra"),
    [
        (SuiteJob(workers=1), []),
        (SuiteJob(workers=2), ["pytest-xdist"]),
        (SuiteJob(args=("-n", "auto")), ["pytest-xdist"]),
        (SuiteJob(coverage={"a": "src/a"}), ["coverage[toml]"]),
    ],
)
def test_only_what_is_used_is_required(job, extra):
    assert [each.partition(">")[0] for each in runner_requirements(job)] == ["pytest", *extra]
