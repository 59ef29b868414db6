import signal
import sys
from xml.etree import ElementTree

import pytest

from runner_suites import Suite, all_gone

serial_and_parallel = pytest.mark.parametrize("workers", ["-j1", pytest.param("-j2", marks=pytest.mark.slow)])

DEATHS = """
import ctypes, os, signal, pytest
from witness import ran

@pytest.fixture
def fatal_teardown():
    yield
    os.abort()

def test_wrong():
    assert 1 == 2

def test_segfault():
    ran("segfault")
    os.write(2, b"heap corruption detected")
    ctypes.string_at(0)

def test_c_exit():
    ran("exit")
    ctypes.CDLL(None).exit(0)

def test_killed():
    ran("killed")
    os.kill(os.getpid(), signal.SIGKILL)

def test_fails_and_then_dies(fatal_teardown):
    ran("teardown")
    assert "first" == "cause"

def test_last():
    ran("last")
"""


@pytest.mark.parametrize("workers", ["-j1", "-j2"])
def test_each_death_fails_one_test_and_the_rest_run(tmp_path, workers):
    suite = Suite(tmp_path, {"test_a.py": DEATHS})
    run = suite.run(workers)
    assert run.code == 1
    assert run.output.splitlines()[-1] == "1 passed, 5 failed"
    assert suite.witnessed() == dict.fromkeys(["segfault", "exit", "killed", "teardown", "last"], 1)
    assert "SIGSEGV" in run.test("segfault")["message"]
    assert "line 15 in test_segfault" in run.test("segfault")["details"]
    assert "heap corruption detected" in run.test("segfault")["details"]
    assert "exited with code 0" in run.test("c_exit")["message"]
    assert "in test_c_exit" in run.test("c_exit")["details"]
    assert "SIGKILL" in run.test("killed")["message"]
    assert "SIGABRT" in run.test("then_dies")["message"]
    assert "'first' == 'cause'" in run.test("then_dies")["details"]
    assert "assert 1 == 2" in run.output
    assert len(ElementTree.parse(run.out / "junit.xml").findall(".//failure")) == 5


@serial_and_parallel
def test_a_file_that_dies_or_fails_on_import_is_an_error_and_the_others_run(tmp_path, workers):
    files = {
        "test_a.py": "import os; os.abort()",
        "test_b.py": "import sys; sys.exit(0)",
        "test_c.py": "import no_such_module",
        "test_d.py": "def test_fine(): pass",
    }
    run = Suite(tmp_path, files).run(workers)
    assert run.code == 1
    assert run.outcomes == {
        "test_a.py": "error",
        "test_b.py": "error",
        "test_c.py": "error",
        "test_fine": "passed",
    }
    assert "SIGABRT" in run.test("test_a.py")["message"]
    assert "SystemExit" in run.test("test_b.py")["message"]


@serial_and_parallel
def test_a_crash_at_interpreter_exit_fails_the_run(tmp_path, workers):
    source = "import atexit, os\ndef test_a(): atexit.register(os.abort)"
    run = Suite(tmp_path, {"test_a.py": source}).run(workers)
    assert (run.code, run.outcomes) == (1, {"test_a": "passed"})
    assert "at interpreter exit" in run.report["problems"][0]
    assert "SIGABRT" in run.report["problems"][0]
    assert ElementTree.parse(run.out / "junit.xml").findall(".//error")


@pytest.mark.parametrize("conftest", ["import os; os._exit(0)", "import no_such_module"])
def test_a_conftest_that_cannot_load_fails_the_run(tmp_path, conftest):
    run = Suite(tmp_path, {"conftest.py": conftest, "test_a.py": "def test_a(): pass"}).run()
    assert run.code == 1
    assert "start" in run.report["problems"][0]


def test_a_plugin_s_own_verdict_fails_the_run(tmp_path):
    conftest = "def pytest_runtestloop(session): session.testsfailed += 1"
    run = Suite(tmp_path, {"conftest.py": conftest, "test_a.py": "def test_a(): pass"}).run()
    assert (run.code, run.report["problems"]) == (1, ["pytest exited with code 1; its output says why"])


@serial_and_parallel
def test_pytest_exit_with_code_zero_is_not_a_pass(tmp_path, workers):
    source = "import pytest\ndef test_a(): pytest.exit('enough', 0)\ndef test_b(): pass"
    run = Suite(tmp_path, {"test_a.py": source}).run(workers, "--", "--dist=loadfile")
    assert (run.code, run.outcomes) == (1, {"test_a": "failed", "test_b": "not-run"})


HANG = """
import ctypes, os, subprocess
from witness import ran

def test_hang():
    ran(os.getpid())
    ran(subprocess.Popen(["sleep", "300"], start_new_session=True).pid)
    ran(int(subprocess.check_output("setsid sleep 300 >/dev/null 2>&1 & echo $!", shell=True)))
    ctypes.PyDLL(None).sleep(300)

def test_after():
    ran("after")
"""


@serial_and_parallel
def test_the_timeout_stops_a_hang_in_c_with_its_children(tmp_path, workers):
    suite = Suite(tmp_path, {"test_a.py": HANG})
    run = suite.run(workers, "--timeout=5")
    assert (run.code, run.outcomes) == (1, {"test_hang": "failed", "test_after": "passed"})
    assert run.test("test_hang")["message"] == "timed out after 5 s"
    assert "line 8 in test_hang" in run.test("test_hang")["details"]
    pids = suite.witnessed()
    assert pids.pop("after") == 1
    assert len(pids) == 3 and all_gone(pids)


@pytest.mark.slow
def test_the_timeout_stops_a_hang_on_import(tmp_path):
    files = {"test_a.py": "import time; time.sleep(300)", "test_b.py": "def test_b(): pass"}
    run = Suite(tmp_path, files).run("--timeout=5")
    assert run.outcomes == {"test_a.py": "error", "test_b": "passed"}


@pytest.mark.slow
def test_a_worker_s_forked_child_does_not_hide_its_death(tmp_path):
    source = """
        import os, time
        from witness import ran
        def test_a():
            if not (child := os.fork()):
                os.setsid()
                time.sleep(300)
            ran(child)
            os.abort()
        def test_b(): pass
    """
    suite = Suite(tmp_path, {"test_a.py": source})
    assert suite.run("-j2").outcomes == {"test_a": "failed", "test_b": "passed"}
    assert all_gone(suite.witnessed())


WAITING = """
import os, time
from witness import ran
def test_done(): pass
def test_waiting():
    ran(os.getpid())
    time.sleep(300)
def test_later(): pass
"""


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, "-j1"), (signal.SIGTERM, "-j2")])
def test_an_interrupted_run_keeps_what_finished(tmp_path, number, workers):
    suite = Suite(tmp_path, {"test_a.py": WAITING})
    process = suite.start(
        [sys.executable, "-m", "wheelyard", "pytest", "--out=out", workers, "--", "--dist=loadfile"]
    )
    pids = suite.await_witness()
    process.send_signal(number)
    run = suite.finish(process)
    assert run.code == 130
    assert run.outcomes == {"test_done": "passed", "test_waiting": "not-run", "test_later": "not-run"}
    assert "test_a.py::test_later" in run.report["problems"][0]
    assert all_gone(pids)


def test_a_killed_supervisor_takes_pytest_with_it_and_cannot_be_merged(tmp_path):
    suite = Suite(tmp_path, {"test_a.py": WAITING})
    process = suite.start([sys.executable, "-m", "wheelyard", "pytest", "--out=out"], TMPDIR=str(tmp_path))
    pids = suite.await_witness()
    process.kill()
    suite.finish(process)
    assert all_gone(pids)
    merged = suite.merge("out")
    assert (merged.code, merged.report["problems"]) == (1, ["out holds no report.json"])


@serial_and_parallel
def test_a_pass_on_retry_is_flaky(tmp_path, workers):
    source = """
        import os
        from witness import first_time, ran
        def test_flaky():
            if first_time("flaky"):
                os.abort()
        def test_broken():
            ran(os.getpid())
            assert False
    """
    suite = Suite(tmp_path, {"test_a.py": source})
    run = suite.run(workers, "--retries=2")
    assert (run.code, run.outcomes) == (1, {"test_flaky": "flaky", "test_broken": "failed"})
    assert "SIGABRT" in run.test("test_flaky")["message"]
    assert list(suite.witnessed().values()) == [1, 1, 1]


def test_maxfail_counts_crashes_but_not_flakes(tmp_path):
    source = """
        import os
        from witness import first_time
        def test_flaky(): assert not first_time("flaky")
        def test_crash(): os.abort()
        def test_never(): pass
    """
    run = Suite(tmp_path, {"test_a.py": source}).run("--retries=1", "--", "-x")
    assert run.outcomes == {"test_flaky": "flaky", "test_crash": "failed", "test_never": "not-run"}


def test_ids_that_change_after_a_crash_are_run_and_named(tmp_path):
    source = """
        import os, uuid, pytest
        from witness import ran
        @pytest.mark.parametrize("n", range(3), ids=lambda n: uuid.uuid4().hex)
        def test_a(n):
            ran(n)
            if n == 1:
                os.abort()
    """
    suite = Suite(tmp_path, {"test_a.py": source})
    run = suite.run()
    assert list(run.outcomes.values()) == ["passed", "failed", "passed"]
    assert suite.witnessed() == {"0": 1, "1": 1, "2": 1}
    assert run.report["tests"][2]["nodeid"] in run.report["problems"][0]
