import pytest

from wheelyard.results.commands import nothing_passed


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
