"""What the output of a `test.command` says of its tests. Several runners exit with 0 when they ran none."""

from __future__ import annotations

import re

from wheelyard.base.text import plain_log

_NO_TESTS = re.compile(
    r"^(Ran 0 tests in .*"  # unittest, nose2
    r"|(=+ )?no tests ran in .*"  # pytest
    r"|No tests were found!!!"  # ctest
    r"|No (suitable )?tests defined\."  # meson
    r"|1\.\.0\b.*"  # bats, and anything else that speaks TAP
    r"|\[=+\] 0 tests from 0 test (suites|cases) ran.*)$",  # GoogleTest
    re.MULTILINE,
)
_PYTEST_SUMMARY = re.compile(r"^(?:=+ )?(\d+ \w+(?:, \d+ [\w ]+)*) in \d[\d.]*s\b", re.MULTILINE)
_UNITTEST_SUMMARY = re.compile(r"^Ran (\d+) tests? in .*\n\s*OK(?: \(skipped=(\d+))?", re.MULTILINE)


def nothing_passed(output: str) -> str | None:
    """The runner's own words, if they say that it found no test, or that none passed."""
    output = plain_log(output)
    if found := _NO_TESTS.search(output):
        return found[0].strip("= ")
    summaries = {summary: "passed" in summary for summary in _PYTEST_SUMMARY.findall(output)}
    for ran, skipped in _UNITTEST_SUMMARY.findall(output):
        summaries[f"{skipped or 0} of {ran} skipped"] = ran != skipped
    if summaries and not any(summaries.values()):
        return "; ".join(summaries)
    return None
