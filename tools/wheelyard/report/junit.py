"""`junit.xml`, with pytest's own names and a suite for each target."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from wheelyard.report.text import attribute, markup
from wheelyard.report.troubles import Trouble
from wheelyard.results.report import Report, TestResult

FILE_NAME = "junit.xml"
_ELEMENTS = {
    "failed": "failure",
    "error": "error",
    "flaky": 'flakyFailure type="flaky"',
    "skipped": 'skipped type="pytest.skip"',
    "xfailed": 'skipped type="pytest.xfail"',
    "not-run": 'skipped type="not-run"',
}


def _names(nodeid: str) -> tuple[str, str]:
    address, bracket, parameters = nodeid.partition("[")
    file, *parts = address.split("::")
    *classes, name = file.replace("/", ".").removesuffix(".py"), *parts
    return ".".join(classes), name + bracket + parameters


def _case(test: TestResult) -> str:
    classname, name = _names(test.nodeid)
    head = f'<testcase classname="{attribute(classname)}" name="{attribute(name)}" time="{test.seconds:.3f}"'
    element = _ELEMENTS.get(test.outcome)
    if element is None:
        return f"{head}/>"
    body = markup(test.details or test.message)
    if test.outcome == "flaky":
        body = f"<stackTrace>{body}</stackTrace>"
    tag = element.partition(" ")[0]
    return f'{head}><{element} message="{attribute(test.message)}">{body}</{tag}></testcase>'


def _totals(tests: Sequence[TestResult]) -> str:
    counts = Counter(test.outcome for test in tests)
    seconds = sum(test.seconds for test in tests)
    return (
        f'tests="{len(tests)}" failures="{counts["failed"]}" errors="{counts["error"]}" time="{seconds:.3f}"'
    )


def render_junit(report: Report, troubles: Sequence[Trouble]) -> str:
    suites: dict[str, list[TestResult]] = defaultdict(list)
    for test in report.tests:
        suites[test.target].append(test)
    # A CI system that reads only this file must not show a failed run as green.
    failing = {test.target for test in report.tests if test.outcome in ("failed", "error")}
    for number, trouble in enumerate((each for each in troubles if each.target not in failing), 1):
        nodeid = f"wheelyard::problem {number}"
        suites[trouble.target].append(
            TestResult(nodeid=nodeid, outcome="error", message=trouble.message, details=trouble.details)
        )
    every = [test for tests in suites.values() for test in tests]
    lines = ['<?xml version="1.0" encoding="utf-8"?>', f'<testsuites name="wheelyard" {_totals(every)}>']
    for target, tests in (suites or {"": []}).items():
        skipped = sum(test.outcome in ("skipped", "xfailed", "not-run") for test in tests)
        lines.append(
            f'<testsuite name="{attribute(target or "pytest")}" {_totals(tests)} skipped="{skipped}">'
        )
        lines += map(_case, tests)
        lines.append("</testsuite>")
    return "\n".join([*lines, "</testsuites>\n"])
