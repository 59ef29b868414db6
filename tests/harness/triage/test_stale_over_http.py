"""Paging, limits, faults and output."""

import html
import itertools
import re
from datetime import timedelta

import pytest
from markdown_it import MarkdownIt

from github_issues import AWAITING, WELCOME, WORKFLOW, Fault


def due_to_close(github):
    return github.asked(90).comment(WORKFLOW, 10, "Warning.").label("stale", 10, WORKFLOW)


def test_closing_skips_no_item_of_any_page(github, stale):
    items = [due_to_close(github) if number % 4 == 0 else github.open() for number in range(250)]
    stale()
    assert [item.is_open for item in items] == [number % 4 != 0 for number in range(250)]
    assert [request.path.endswith("/issues") for request in github.requests[:4]] == [True] * 3 + [False]
    gaps = [after.at - before.at for before, after in itertools.pairwise(github.writes)]
    assert min(gaps) >= timedelta(seconds=1)


def test_a_reply_on_a_later_page_of_the_timeline_is_seen(github, stale):
    item = due_to_close(github)
    for _ in range(220):
        item.comment("ci[bot]", 9)
    item.comment("reporter", 8)
    stale()
    assert (item.is_open, item.labels) == (True, [AWAITING])


@pytest.mark.parametrize("labelled", [0, 600, 5000])
def test_a_quiet_repository_of_5000_costs_under_100_requests(github, stale, labelled):
    for number in range(5000):
        item = github.open()
        if number < labelled:
            item.label(WELCOME, 390)
            if number % 2:
                item.comment("bystander", 20)
            else:
                item.comment(WORKFLOW, 100).label("stale", 100, WORKFLOW)
    stale()
    assert 50 <= len(github.requests) < 100
    assert github.writes == []


def test_items_that_a_bot_keeps_updating_all_get_their_turn(github, stale):
    items = [github.open().label(WELCOME, 390).comment("bystander", 20) for _ in range(200)]
    hidden = [github.open().label(WELCOME, 390).comment("ci[bot]", 1) for _ in range(3)]
    for _ in range(4):
        stale()
        github.clock.pass_days(1)
    assert [item for item in items + hidden if "stale" in item.labels] == hidden


@pytest.mark.parametrize("status", [None, 502])
@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize("write", ["POST .*/comments", "POST .*/labels", "PATCH", "DELETE"])
def test_a_lost_answer_writes_nothing_twice(github, stale, write, takes_effect, status):
    marks, closes, clears = github.asked(30), due_to_close(github), due_to_close(github).comment("reporter")
    github.faults += [Fault(write, status, takes_effect=takes_effect, times=2)]
    assert "marked 1, cleared 1, closed 1" in stale().out
    assert (marks.labels, len(marks.comments_by())) == ([AWAITING, "stale"], 1)
    assert (closes.is_open, len(closes.comments_by())) == (False, 2)
    assert clears.labels == [AWAITING]


@pytest.mark.parametrize("write", ["POST .*/labels", "PATCH"])
def test_a_run_that_dies_after_its_comment_is_finished_by_the_next(github, stale, write):
    item = due_to_close(github) if write == "PATCH" else github.asked(30)
    github.faults += [Fault(write, times=3)]
    assert "1 left for the next run: #1" in stale(code=3).out
    stale()
    assert len(github.writes) == 1
    assert re.search(write, f"{github.writes[0].method} {github.writes[0].path}")
    assert "stale" in item.labels


@pytest.mark.parametrize("moment", ["GET .*/issues$", "GET .*/timeline", "POST .*/comments"])
@pytest.mark.parametrize("change", ["reply", "exemption"])
def test_an_item_is_read_again_just_before_it_is_closed(github, stale, moment, change):
    item = due_to_close(github)

    def interfere(request):
        if re.search(moment, f"{request.method} {request.path}"):
            github.after_request = lambda request: None
            item.comment("reporter") if change == "reply" else item.label("override-stale")

    github.after_request = interfere
    stale()
    assert (item.is_open, "stale" in item.labels) == (True, False)


def test_a_reply_during_the_wait_for_a_limit_stops_the_closing(github, stale):
    item = due_to_close(github)
    github.faults += [Fault("PATCH", 429, headers={"Retry-After": 30})]
    github.after_request = lambda request: request.method == "PATCH" and item.comment("reporter")
    stale()
    assert item.is_open


@pytest.mark.parametrize(
    ("status", "headers", "waits"),
    [(403, {"Retry-After": 17}, [17, 17]), (429, {"Retry-After": 5}, [5, 5]), (403, {}, [60, 120])],
)
@pytest.mark.parametrize("request_", ["GET .*/timeline", "POST .*/comments"])
def test_secondary_limits_are_waited_out(github, stale, request_, status, headers, waits):
    item = github.asked(30)
    github.faults += [Fault(request_, status, "You have exceeded a secondary rate limit.", headers, times=2)]
    stale()
    gaps = [(after.at - before.at).total_seconds() for before, after in itertools.pairwise(github.requests)]
    assert [gap for gap in gaps if gap > 1] == waits
    assert len(item.comments_by()) == 1


def test_no_request_is_made_while_none_remain(github, stale):
    item = github.asked(30)
    github.remaining, reset = 2, github.clock.now() + timedelta(seconds=100)
    github.reset = reset
    stale()
    assert [request.at >= reset for request in github.requests] == [False, False, True, True, True]
    assert "stale" in item.labels


@pytest.mark.parametrize("settings", ["stale.max-writes = 5", "stale.max-requests = 11", ""])
def test_a_spent_budget_stops_cleanly_and_later_runs_finish(github, stale, settings):
    items = [github.asked(30) for _ in range(5)]
    github.remaining = 1000 if settings else 9
    printed = stale(settings=settings).out
    left = [f"#{item.number}" for item in items if "stale" not in item.labels]
    assert f"3 left for the next run: {', '.join(left)}." in printed
    for _ in range(2):
        github.clock.pass_days(0.1)
        stale()
    assert [(len(item.comments_by()), item.labels[-1]) for item in items] == [(1, "stale")] * 5


def test_a_budget_too_small_for_the_list_is_an_error(github, stale):
    for _ in range(101):
        github.asked(30)
    assert "stale.max-requests" in stale(settings="stale.max-requests = 1", code=3).err


def test_a_permission_error_is_not_retried(github, stale):
    github.asked(30), github.asked(30)
    github.faults += [Fault("POST", 403, "Resource not accessible by integration", times=9)]
    printed = stale(code=3)
    assert len(github.writes) == 1
    assert "`issues: write`" in printed.err
    assert "2 left" in printed.out


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (Fault("GET .*/1/timeline", 410), 0, "marked 1, left alone 1"),
        (Fault("POST .*/1/comments", 422, "Validation Failed"), 1, "#1 failed"),
        (Fault("POST .*/1/comments", 403, "Unable to create comment because issue is locked."), 1, "locked"),
    ],
)
def test_trouble_with_one_item_spares_the_others(github, stale, fault, code, said):
    first, second = github.asked(30), github.asked(30)
    github.faults.append(fault)
    assert said in stale(code=code).out
    assert ("stale" in first.labels, "stale" in second.labels) == (False, True)


def test_reads_are_retried_a_few_times(github, stale):
    github.faults += [Fault("GET", 503, times=7)]
    assert "503" in stale(code=3).err
    assert "0 open" in stale().out


def test_an_answer_that_is_not_githubs(github, stale):
    github.faults += [Fault("GET", 200, "Welcome")]
    assert "GITHUB_API_URL" in stale(code=3).err
    github.open().fields["created_at"] = "yesterday"
    assert "created_at" in stale(code=3).err


def test_dry_run_gives_every_reason_and_needs_no_token(github, stale, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    github.asked(30), due_to_close(github), github.asked(30).comment("reporter", 20), github.asked(1)
    lines = sorted(stale("--dry-run").out.splitlines())
    assert lines[0].startswith("#1 would mark: quiet for 30 days")
    assert lines[1].startswith("#2 would close: no reply in the 10 days since the warning")
    assert lines[2].startswith("#3 would leave: the reporter has had the last word")
    assert lines[3].startswith("#4 would leave: quiet for 1 day,")
    assert github.writes == []


def test_titles_stay_text(github, stale, monkeypatch, tmp_path):
    title = "a | `b` </code><img src=x> [c](d) **e** \\ &amp; ##[error]f"
    github.asked(30, title=title), github.asked(30, title="x\n::error::y \x1b[2J")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    first, *middle, last = stale().out.splitlines()
    assert last == f"::{first.removeprefix('::stop-commands::')}::"
    assert all(line.isprintable() and not line.startswith("::") for line in middle)
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "summary.md").read_text())
    assert html.unescape(re.search("<td><code>([^<]*)</code></td>", page)[1]) == title


@pytest.mark.parametrize(
    ("variable", "value", "code"),
    [
        ("GITHUB_REPOSITORY", "", 2),
        ("GITHUB_REPOSITORY", "octo/..", 2),
        ("GITHUB_REPOSITORY", "octo/missing", 2),
        ("GITHUB_TOKEN", "", 2),
        ("GITHUB_TOKEN", "two\nlines", 2),
        ("GITHUB_TOKEN", "wrong", 3),
        ("GITHUB_API_URL", "127.0.0.1", 2),
        ("GITHUB_API_URL", "http://127.0.0.1:port", 2),
    ],
)
def test_a_bad_variable_is_named(stale, monkeypatch, variable, value, code):
    monkeypatch.setenv(variable, value)
    assert variable in stale(code=code).err


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("[[stale.rule]]\ndays-until-stale = 3", "`labels` or `all-items"),
        ('[[stale.rule]]\nlabels = ["a"]\ndays-until-close = -1', "days-until-close"),
        ('[[stale.rule]]\nlabels = ["a"]\ndays-until-stale = nan', "days-until-stale"),
        ('[[stale.rule]]\nlabels = ["a"]\nstale-message = " "', "warning cannot be empty"),
        ('stale.label = ".."', "cannot be the mark"),
        ('stale.label = "Override-Stale"', "both the mark"),
    ],
)
def test_bad_settings_make_no_request(github, stale, settings, said):
    assert said in stale(settings=settings, code=2).err
    assert github.requests == []
