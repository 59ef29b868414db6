"""The last lines that `wheelyard pytest` and `wheelyard merge` print."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from wheelyard.github import actions
from wheelyard.report.claims import claim_remarks
from wheelyard.report.text import one_line
from wheelyard.results.report import Report
from wheelyard.results.suite import summarize

_MOST_LINES = 50


def closing_lines(report: Report, out: Path) -> list[str]:
    lines = list(report.notes)
    for outcome in ("flaky", "error", "failed"):
        tests = [test for test in report.tests if test.outcome == outcome]
        for test in tests[:_MOST_LINES]:
            name = one_line(f"{test.target} {test.nodeid}", 1000)
            lines.append(f"{outcome.upper()} {name} - {one_line(test.message)}")
        if len(tests) > _MOST_LINES:
            lines.append(f"{outcome.upper()} and {len(tests) - _MOST_LINES} more")
    lines += (f"wheelyard: error: {one_line(problem, 4000)}" for problem in report.problems)
    lines += (
        one_line(f"{target.id} {target.outcome}: {target.detail}".removesuffix(": "), 4000)
        for target in report.targets
    )
    for target in report.targets:
        lines.append(
            f"{target.id} claims: {', '.join(f'{each.name} {each.status}' for each in target.claims)}"
        )
    lines += claim_remarks(report.targets)
    verdict = "ok" if report.ok else "NOT OK"
    summary = summarize(report.tests, report.deselected)
    lines.append(f"wheelyard: {verdict} ({summary}); the report is {out / 'report.html'}")
    lines = [actions.defuse(line) for line in lines]
    counts = Counter(test.outcome for test in report.tests)
    skipped = counts["skipped"] + counts["xfailed"] + counts["not-run"]
    plain = f"{counts['passed'] + counts['xpassed']} passed, {counts['failed'] + counts['error']} failed"
    if skipped:
        plain += f", {skipped} skipped"
    return [*lines, plain]
