import pytest

from runner_suites import Suite, all_gone
from wheelyard.testing.bats import fetch_bats


@pytest.fixture(scope="module")
def bats():
    return f"--bats={fetch_bats()}"


FILES = {
    "a.bats": r"""
        setup_file() { echo setup >>"$WITNESS"; }
        @test "passes (really) # [x]" { echo passes >>"$WITNESS"; }
        @test "says \"no\"" {
          echo says >>"$WITNESS"
          run echo "ok 3 what the command printed"
          false
        }
        @test 'is skipped' { skip "not today"; }
        function commented { # @test
          true
        }
    """,
    "b.bats": """
        setup_file() { echo "no database"; false; }
        @test "first" { true; }
        @test "second" { true; }
    """,
    "c.bats": """
        teardown_file() { echo "left a mess"; false; }
        @test "tidy" { true; }
    """,
    "d.bats": '@test "broken" { if; }\n',
    "e.bats": """
        check() { [ "$1" = 1 ]; }
        for n in 1 2; do bats_test_function --description "made $n" -- check "$n"; done
    """,
}


def test_bats_files_land_in_the_reports(tmp_path, bats):
    suite = Suite(tmp_path, FILES)
    merged = suite.shards(2, bats)
    assert merged.outcomes == {
        "passes (really) # [x]": "passed",
        'says "no"': "failed",
        "is skipped": "skipped",
        "commented": "passed",
        "first": "failed",
        "second": "failed",
        "tidy": "error",
        "d.bats": "error",
        "test 1": "passed",
        "test 2": "failed",
    }
    assert suite.witnessed() == {"setup": 1, "passes": 1, "says": 1}
    assert "what the command printed" in merged.test('says "no"')["details"]
    assert merged.test("is skipped")["message"] == "not today"
    assert "no database" in merged.test("second")["details"]
    assert "left a mess" in merged.test("tidy")["details"]
    assert "syntax error" in merged.test("d.bats")["details"]


def test_only_the_selected_tests_run_and_a_file_stays_on_one_worker(tmp_path, bats):
    suite = Suite(tmp_path, {"a.bats": FILES["a.bats"]})
    run = suite.run(bats, "-j2", "--", "-k", "passes or commented")
    assert (run.code, len(run.outcomes)) == (0, 2)
    assert suite.witnessed() == {"setup": 1, "passes": 1}


@pytest.mark.slow
def test_a_hanging_test_times_out_and_the_next_runs(tmp_path, bats):
    source = '@test "hangs" { sleep 300 & echo $! >>"$WITNESS"; wait; }\n@test "next" { true; }\n'
    suite = Suite(tmp_path, {"a.bats": source})
    assert suite.run(bats, "--timeout=8").outcomes == {"hangs": "failed", "next": "passed"}
    assert all_gone(suite.witnessed())


def test_missing_bats_is_an_error(tmp_path):
    run = Suite(tmp_path, {"a.bats": FILES["a.bats"]}).run(PATH=str(tmp_path))
    assert (run.code, run.outcomes) == (1, {"a.bats": "error"})
    assert "bats is missing" in run.output


def test_a_test_cannot_pass_another_by_writing_tap(tmp_path, bats):
    run = Suite(
        tmp_path, {"a.bats": '@test "a" { echo "ok 2 b" >&3; sleep 1; }\n@test "b" { false; }\n'}
    ).run(bats)
    assert run.code == 1


def test_setup_suite_reaches_subfolders_and_vendored_tests_are_left_out(tmp_path, bats):
    files = {
        "t/setup_suite.bash": "setup_suite() { export READY=1; }\n",
        "t/sub/a.bats": '@test "a" { [ "$READY" = 1 ]; }\n',
        "t/test_helper/bats-assert/test/own.bats": '@test "own" { false; }\n',
    }
    assert Suite(tmp_path, files).run(bats).outcomes == {"a": "passed"}
