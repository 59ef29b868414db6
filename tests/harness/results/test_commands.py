import pytest

from wheelyard.results.commands import nothing_passed, reported_failures


@pytest.mark.parametrize(
    "output",
    [
        "\nRan 0 tests in 0.000s\n\nOK\n",
        "Ran 2 tests in 0.001s\n\nOK (skipped=2)\n",
        "\x1b[33m==== no tests ran in 0.01s ====\x1b[0m\r\n",
        "==== 2 skipped, 1 warning in 0.12s ====\n",
        "Test project /a\nNo tests were found!!!\n",
        "1..0\n",
    ],
)
def test_a_runner_that_passed_nothing_is_noticed(output):
    assert nothing_passed(output)


@pytest.mark.parametrize(
    "output",
    [
        "",
        "all is well\n",
        "Ran 3 tests in 0.1s\n\nOK (skipped=2)\n",
        "2 skipped in 0.1s\n1 passed in 0.2s\n",
        "1..10\n",
    ],
)
def test_other_output_is_no_reason_to_fail(output):
    assert nothing_passed(output) is None
    assert reported_failures(output, read_pytest=True) is None


@pytest.mark.parametrize(
    "output",
    [
        "\x1b[31m=== 1 failed, 1 passed in 0.09s ===\x1b[0m\r\n",
        "2 passed, 1 error in 1.00s\n",
        "Ran 3 tests in 0.1s\n\nFAILED (failures=1)\n",
        "50% tests passed, 1 tests failed out of 2\n",
        "Ok:                 1   \nFail:               2   \n",
        "1..2\nok 1 a\nnot ok 2 b\n",
        "[  FAILED  ] A.b\n\n 1 FAILED TEST\n",
        "test result: FAILED. 1 passed; 1 failed; 0 ignored\n",
        "***Test Failed*** 1 failures.\n",
    ],
)
def test_a_runner_that_reports_failures_is_noticed(output):
    assert reported_failures(output, read_pytest=True)


@pytest.mark.parametrize(
    "output",
    [
        "1 passed, 2 xfailed in 0.1s\n",
        "100% tests passed, 0 tests failed out of 2\n",
        "Expected Fail:      1   \nFail:               0   \n",
        "not ok 2 b # TODO later\n",
        "OK (expected failures=1)\n",
    ],
)
def test_expected_failures_are_not_failures(output):
    assert reported_failures(output, read_pytest=True) is None


def test_the_summary_of_a_nested_session_is_ignored_when_pytest_itself_was_asked():
    assert reported_failures("1 failed in 0.1s\n3 passed in 1.0s\n", read_pytest=False) is None
