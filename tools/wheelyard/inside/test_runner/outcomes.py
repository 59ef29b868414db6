"""From pytest's reports to the one outcome of a test or collector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pytest

from .journal import printable, shortened

Outcome = dict[str, Any]  # `outcome`, and where they apply `message`, `details` and `line`
_MESSAGE_LIMIT = 1000


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return shortened(reason.removeprefix("Skipped: "), _MESSAGE_LIMIT)


def _headline(report: pytest.TestReport | pytest.CollectReport) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return shortened(crash.message, _MESSAGE_LIMIT)
    lines = report.longreprtext.splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return shortened(errors[-1] if errors else "".join(lines[:1]), _MESSAGE_LIMIT)


def _line(report: pytest.TestReport) -> int:
    """Return the line where the test failed if that is in its own file, and otherwise where it starts."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash and crash.path.endswith(report.location[0]):
        return int(crash.lineno)
    return (report.location[1] or 0) + 1


def describe(failures: Sequence[pytest.TestReport], last: pytest.TestReport) -> str:
    """Return the tracebacks, then the captured output, of which the last report has all."""
    parts = [shortened(report.longreprtext) for report in failures]
    parts += [f"--- {printable(title)} ---\n{shortened(text)}" for title, text in last.sections]
    return shortened("\n".join(parts), 200_000)


def of_collector(report: pytest.CollectReport) -> Outcome:
    if report.skipped:
        return {"outcome": "skipped", "message": _skip_reason(report)}
    return {"outcome": "error", "message": _headline(report), "details": shortened(report.longreprtext)}


def of_test(reports: Sequence[pytest.TestReport]) -> Outcome:
    # pytest-rerunfailures marks the end of each earlier try, whose failed subtests no longer count.
    tries = [index for index, report in enumerate(reports) if str(report.outcome) == "rerun"]
    last_try = reports[tries[-1] + 1 :] if tries else reports
    if failures := [report for report in last_try if report.outcome == "failed"]:
        return _trouble("error" if failures[0].when in ("setup", "teardown") else "failed", failures, reports)
    # A subtest's report has a context, and its skip is not the test's.
    own = [report for report in reports if not hasattr(report, "context")]
    for report in own:
        if hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
            return {"outcome": outcome, "message": shortened(str(report.wasxfail), _MESSAGE_LIMIT)}
        if report.outcome == "skipped":
            return {"outcome": "skipped", "message": _skip_reason(report)}
    if tries:
        return _trouble("flaky", [reports[index] for index in tries], reports)
    if any(report.when == "call" for report in own):
        return {"outcome": "passed"}
    return {"outcome": "not-run", "message": "pytest did not call it"}


def _trouble(
    outcome: str, failures: Sequence[pytest.TestReport], every: Sequence[pytest.TestReport]
) -> Outcome:
    first = failures[0]
    details = describe(failures, every[-1])
    return {"outcome": outcome, "message": _headline(first), "details": details, "line": _line(first)}
