"""`report.html`: one file, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

from wheelyard.report.claims import claim_remarks, claims_table
from wheelyard.report.coverage import Coverage, count_lines
from wheelyard.report.html import badge, element, folded, section, table, text
from wheelyard.report.page_audit import audit_of
from wheelyard.report.page_timeline import timeline
from wheelyard.report.text import duration, one_line
from wheelyard.report.troubles import Trouble
from wheelyard.results.report import Report, StepStatus, TargetResult, TestResult
from wheelyard.results.suite import SuiteResult, summarize

FILE_NAME = "report.html"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_FAILURES = 200
_UNFOLDED = 3
_MOST_ROWS = 500
_SLOWEST = 10
_MEANINGS = {
    "proven": "its whole suite passed on the installed wheel",
    "not-device-tested": "its other tests passed, but none ran on a GPU",
    "built": "built and audited, with no tests",
    "draft": "its tests passed on a wheel that took short cuts, which proves nothing",
    "partial": "a part of its suite passed",
}


def _header(report: Report) -> str:
    project = next((f"{each.name} {each.version or ''}" for each in report.targets if each.name), "wheelyard")
    facts = [summarize(report.tests)]
    if report.source and report.source.commit:
        changes = " with uncommitted changes" if report.source.dirty else ""
        facts.append(f"commit {report.source.commit[:12]}{changes}")
    facts.append(f"wheelyard {report.wheelyard}")
    notes = (element("p", text(note), css="note") for note in report.notes)
    title = element("h1", text(project), " ", badge("passed" if report.ok else "failed"))
    return element("header", title, element("p", text(" · ".join(facts)), css="muted"), *notes)


def _cell(target: TargetResult, tests: Sequence[TestResult]) -> str:
    steps = (
        element("span", text(step.name), css=f"step {step.status}", title=step.status)
        for step in target.steps
    )
    counts = summarize(tests) if tests else ""
    detail = one_line(target.detail.removeprefix(counts).removeprefix(": "))
    return element(
        "div",
        element("div", element("strong", text(target.id)), " ", badge(target.outcome)),
        element("div", text(detail or _MEANINGS.get(target.outcome, "")), css="muted"),
        element("div", text(counts)),
        element("div", *steps),
        css=f"target {target.outcome}",
    )


def _grid(report: Report) -> str:
    tests = defaultdict(list)
    for test in report.tests:
        tests[test.target].append(test)
    cells: dict[tuple[str, str], list[str]] = defaultdict(list)
    for target in report.targets:
        cells[target.python, target.variant].append(_cell(target, tests[target.id]))
    pythons = dict.fromkeys(python for python, _ in cells)
    variants = dict.fromkeys(variant for _, variant in cells)
    rows = [
        [text(python), *("".join(cells.get((python, variant), ())) for variant in variants)]
        for python in pythons
    ]
    legend = (element("span", status, css=f"step {status}") for status in get_args(StepStatus))
    key = element("p", "Steps: ", *legend, css="muted")
    return table(["Python", *variants], rows, css="grid") + key if rows else ""


def _claims(report: Report) -> Iterator[str]:
    names, rows = claims_table(report.targets)
    if not names:
        return
    cells = [
        [text(target), *(badge(status) if status != "-" else "" for status in own)] for target, *own in rows
    ]
    yield table(["Target", *names], cells, css="claims")
    yield from (element("p", text(remark), css="note") for remark in claim_remarks(report.targets))
    for target in report.targets:
        details = [[text(claim.name), badge(claim.status), text(claim.detail)] for claim in target.claims]
        yield folded(
            text(f"The evidence for {target.id}"), table([], details, css="evidence"), opened=not target.ok
        )


def _trouble(trouble: Trouble) -> str:
    head = [badge("problem"), element("span", text(trouble.target), css="muted"), text(trouble.message)]
    parts = []
    if trouble.cause:
        parts.append(element("pre", text(trouble.cause), css="cause"))
    if trouble.reproduce:
        parts.append(element("p", "Reproduce: ", element("code", text(trouble.reproduce))))
    if trouble.log:
        parts.append(element("p", "Log: ", element("code", text(trouble.log))))
    if trouble.details:
        before, cause, after = trouble.details.partition(trouble.cause or "\0")
        marked = element("mark", text(cause)) if cause else ""
        parts.append(element("pre", text(before), marked, text(after)))
    if not parts:
        return element("p", " ".join(head), css="entry")
    return folded(" ".join(head), *parts, opened=True)


def _failures(report: Report, troubles: Sequence[Trouble]) -> Iterator[str]:
    yield from map(_trouble, troubles[:_MOST_FAILURES])
    entries: list[tuple[str, str, str, str, str]] = []
    for outcomes in (("failed", "error"), ("flaky",)):
        tests = (test for test in report.tests if test.outcome in outcomes)
        entries += ((test.outcome, test.target, test.nodeid, test.message, test.details) for test in tests)
    unfolded = itertools.count()
    for outcome, target, name, message, details in entries[:_MOST_FAILURES]:
        label = [badge(outcome), element("span", text(target), css="muted"), element("code", text(name))]
        head = " ".join([*label, element("span", text(one_line(message)), css="message")])
        if details:
            yield folded(head, element("pre", text(details)), opened=next(unfolded) < _UNFOLDED)
        else:
            yield element("p", head, css="entry")
    if len(entries) > _MOST_FAILURES:
        yield element("p", f"{len(entries) - _MOST_FAILURES} more are in junit.xml and report.json.")


def _test_table(tests: Sequence[TestResult]) -> str:
    rows = [
        [
            element("code", text(test.nodeid)),
            text(test.target),
            duration(test.seconds),
            text(one_line(test.message)),
        ]
        for test in tests[:_MOST_ROWS]
    ]
    more = f"{len(tests) - _MOST_ROWS} more are in report.json." if len(tests) > _MOST_ROWS else ""
    return table(["Test", "Target", "Time", "Reason"], rows) + more


def _other_tests(report: Report) -> Iterator[str]:
    for outcome in ("not-run", "skipped", "xfailed", "xpassed"):
        if tests := [test for test in report.tests if test.outcome == outcome]:
            yield folded(f"{badge(outcome)} {len(tests)}", _test_table(tests))
    if slowest := sorted((test for test in report.tests if test.seconds), key=lambda test: -test.seconds):
        yield folded("The slowest", _test_table(slowest[:_SLOWEST]))


def _share(covered: int, total: int) -> str:
    return f"{100 * covered // total if total else 100}%"


def _coverage(coverage: Coverage) -> str:
    if not coverage:
        return ""
    counts = {path: count_lines([lines]) for path, lines in coverage.items()}
    rows = [
        [element("code", text(path)), f"{ran} of {total}", _share(ran, total)]
        for path, (ran, total) in counts.items()
    ]
    ran, total = count_lines(coverage.values())
    return folded(
        f"{_share(ran, total)}: {ran} of {total} statements", table(["File", "Statements run", ""], rows)
    )


def render_page(
    report: Report, suites: Mapping[str, SuiteResult], troubles: Sequence[Trouble], coverage: Coverage
) -> str:
    body = [
        _header(report),
        section("Targets", _grid(report)),
        section("Failures", *_failures(report, troubles)),
        section("Claims", *_claims(report)),
        section("Timeline", timeline(report, suites)),
        section("Tests", *_other_tests(report)),
        section("Coverage", _coverage(coverage)),
        section("Wheels", *(audit_of(target) for target in report.targets)),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>wheelyard: {'passed' if report.ok else 'failed'}</title>\n"
        f"<style>\n{Path(__file__).with_name('page.css').read_text(encoding='utf-8')}</style></head>\n"
        f"<body>{''.join(body)}</body></html>\n"
    )
