"""The policy, from GitHub's JSON to what happens to the item."""

import random
from datetime import datetime, timedelta, timezone

import pytest

from github_issues import AWAITING, WELCOME, WORKFLOW
from wheelyard.config.stale import StaleSettings
from wheelyard.triage.decide import decide
from wheelyard.triage.model import Action, Actor, Event, Item, Kind


@pytest.mark.parametrize(
    ("label", "pull", "until_stale", "until_close"),
    [
        (AWAITING, False, 7, 7),
        (AWAITING.upper(), True, 14, 14),
        (WELCOME, False, 180, 365),
        ("stat:good first issue", True, 180, 365),
    ],
)
def test_default_days(github, stale, label, pull, until_stale, until_close):
    item = github.open(pull=pull).comment("maintainer").label(label)
    github.clock.pass_days(until_stale - 0.01)
    stale()
    assert github.writes == []
    github.clock.pass_days(0.02)
    stale()
    assert item.labels == [label, "stale"]
    assert f"closed in {until_close} days" in item.comments_by()[0]
    github.clock.pass_days(until_close - 0.01)
    stale()
    assert github.writes == []
    github.clock.pass_days(0.02)
    stale()
    assert not item.is_open
    assert item.fields["state_reason"] == (None if pull else "not_planned")
    assert len(item.comments_by()) == 2


def test_items_under_no_rule_are_never_touched(github, stale):
    github.open().label("bug", 300)
    github.open().comment(WORKFLOW, 300).label("stale", 300, WORKFLOW)
    assert "under no rule 2" in stale().out
    assert len(github.requests) == 1


OWES = {
    "reporter answered": (lambda item: item.comment("reporter", 50), False),
    "then a bot": (lambda item: item.comment("reporter", 50).comment("ci[bot]", 40), False),
    "then a bystander": (lambda item: item.comment("reporter", 50).comment("bystander", 40), False),
    "then a relabel": (lambda i: i.comment("reporter", 50).unlabel(AWAITING, 40).label(AWAITING, 40), False),
    "a commit": (lambda item: item.commit("Some Name", 50), False),
    "a force push": (lambda item: item.event("head_ref_force_pushed", "reporter", 50), False),
    "a reply in a review thread": (lambda item: item.reply_in_thread("reporter", 50), False),
    "asked again": (lambda item: item.comment("reporter", 50).comment("maintainer", 40), True),
    "asked again in a review": (lambda item: item.commit("Some Name", 50).review("maintainer", 40), True),
    "only a bystander": (lambda item: item.comment("bystander", 40), True),
    "only a deleted account": (lambda item: item.comment(None, 40), True),
    "a bot commented yesterday": (lambda item: item.comment("ci[bot]", 1), True),
    "a bot committed yesterday": (lambda item: item.commit("pre-commit-ci[bot]", 1), True),
    "a mention elsewhere": (lambda item: item.event("cross-referenced", "reporter", 1), True),
}


@pytest.mark.parametrize("case", OWES)
def test_only_items_whose_reporter_owes_the_reply_are_marked(github, stale, case):
    happen, is_marked = OWES[case]
    item = happen(github.asked(60, pull=True))
    stale()
    assert ("stale" in item.labels) == is_marked


def test_an_item_that_nobody_answered_waits_on_the_maintainers(github, stale):
    github.open().label(AWAITING, 60)
    assert "the reporter has had the last word" in stale("--dry-run").out


def test_a_private_member_can_ask_the_question(github, stale):
    item = github.open().comment("private-member", 60).label(AWAITING, 60, "labeler[bot]")
    stale()
    assert "stale" in item.labels


def test_the_wait_starts_when_the_label_is_added(github, stale):
    github.open().comment("maintainer", 60).label(AWAITING, 2)
    assert "would leave: quiet for 2 days, since `stat:awaiting response` was added" in stale("--dry-run").out


AFTER_THE_MARK = {
    "comment": lambda item, who: item.comment(who),
    "review": lambda item, who: item.review(who),
    "thread": lambda item, who: item.reply_in_thread(who),
    "commit": lambda item, who: item.commit(who),
    "old commit": lambda item, who: item.commit(who, made_ago=300),
    "old commit, listed by its date": lambda item, who: item.commit(who, made_ago=300, position=0),
    "commit from the future": lambda item, who: item.commit(who, made_ago=-900),
    "reopening": lambda item, who: item.reopen(who),
}


@pytest.mark.parametrize("who", ["bystander", "ci[bot]", "butler"])
@pytest.mark.parametrize("case", AFTER_THE_MARK)
def test_a_person_clears_the_mark_and_a_bot_does_not(github, stale, case, who):
    item = github.open(pull=True).label(WELCOME, 200)
    stale(settings='stale.bots = ["Butler"]')
    AFTER_THE_MARK[case](item, who)
    github.clock.pass_days(366)
    stale()
    is_person = who == "bystander"
    assert (item.is_open, "stale" in item.labels) == (is_person, not is_person)
    stale()
    assert github.writes == []


def test_a_second_round_has_its_own_warning_and_wait(github, stale):
    item = github.asked(30)
    stale()
    github.clock.pass_days(8)
    stale()
    item.reopen("maintainer")
    states = []
    for days in (1, 8, 6, 2):
        github.clock.pass_days(days)
        stale()
        states.append((item.is_open, "stale" in item.labels, len(item.comments_by())))
    assert states == [(True, False, 2), (True, True, 3), (True, True, 3), (False, True, 4)]


def test_a_mark_without_a_warning_gets_one_and_the_full_wait(github, stale):
    item = github.asked(90).label("Stale", 60)
    stale()
    assert (item.is_open, len(item.comments_by()), len(github.writes)) == (True, 1, 1)
    github.clock.pass_days(6.9)
    stale()
    assert item.is_open
    github.clock.pass_days(0.2)
    stale()
    assert not item.is_open


def test_the_warning_of_actions_stale_counts_but_its_mistakes_are_undone(github, stale):
    warned = github.asked(90).comment(WORKFLOW, 10).label("stale", 10, WORKFLOW)
    wronged = github.asked(90).comment("reporter", 80).comment(WORKFLOW, 10).label("stale", 10, WORKFLOW)
    stale()
    assert not warned.is_open
    assert (wronged.is_open, wronged.labels) == (True, [AWAITING])


def test_removing_the_mark_by_hand_restarts_the_clock(github, stale):
    item = github.asked(30)
    stale()
    item.unlabel("stale")
    github.clock.pass_days(6)
    stale()
    assert github.writes == []


def test_a_warning_under_a_patient_rule_does_not_serve_a_hasty_one(github, stale):
    item = github.open().comment("maintainer", 200).label(WELCOME, 200)
    stale()
    github.clock.pass_days(30)
    item.label(AWAITING)
    stale()
    assert (item.is_open, "stale" in item.labels) == (True, False)


def test_a_pasted_warning_is_a_persons_comment(github, stale):
    item = github.asked(30)
    stale()
    item.comment("reporter", body=item.comments_by()[0])
    github.clock.pass_days(30)
    stale()
    assert (item.is_open, item.labels) == (True, [AWAITING])


def test_a_personal_token_knows_its_own_warning(github, stale):
    github.login = "maintainer"
    item = github.asked(30)
    stale()
    github.clock.pass_days(8)
    stale()
    assert not item.is_open


def test_a_comment_in_a_newer_format_is_refused(github, stale):
    github.asked(30).comment(WORKFLOW, 20, "Hello.\n\n<!-- wheelyard-stale format=2 warning -->")
    assert "Upgrade wheelyard" in stale(code=2).err
    assert github.writes == []


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ("", {"labels": [{"name": "Override-Stale"}]}),
        ("", {"locked": True}),
        ("stale.exempt-assignees = true", {"assignees": [{"login": "someone"}]}),
        ('stale.exempt-assignees = ["SomeOne"]', {"assignees": [{"login": "someone"}]}),
        ("stale.exempt-milestones = true", {"milestone": {"title": "v2"}}),
        ('stale.exempt-milestones = ["v2"]', {"milestone": {"title": "v2"}}),
        ("stale.exempt-drafts = true", {"draft": True}),
    ],
)
def test_exemptions_spare_an_item_and_clear_its_mark(github, stale, settings, fields):
    unmarked, marked, control = (github.asked(90, pull=True) for _ in range(3))
    for item in (marked, control):
        item.comment(WORKFLOW, 30).label("stale", 30, WORKFLOW)
    for item in (unmarked, marked):
        item.fields |= fields | {"labels": item.fields["labels"] + fields.get("labels", [])}
    stale(settings=settings)
    assert [(item.is_open, "stale" in item.labels) for item in (unmarked, marked)] == [(True, False)] * 2
    assert not control.is_open


def test_rules_of_ones_own(github, stale):
    settings = """
        [stale]
        label = "ça dort, 100% / #zzz?"
        [[stale.rule]]
        labels = ["Größe: a,b", "needs-info"]
        days-until-stale = 1
        days-until-close = 2
        close-reason = "completed"
        stale-message = "@{author}: {days-until-close} days {unknown}"
        close-message = ""
        [[stale.rule]]
        all-items = true
        only = "pull-requests"
        never-close = true
    """
    closes, answered = github.open().label("GRÖSSE: A,B", 5), github.open().label("Größe: a,b", 5)
    waits, pull, default = github.open().label("needs-info", 5), github.open(pull=True), github.asked(90)
    stale(settings=settings)
    answered.comment("reporter")
    github.clock.pass_days(1000)
    stale()
    assert closes.fields["state_reason"] == "completed"
    assert [text.split("\n")[0] for text in closes.comments_by()] == ["@reporter: 2 days {unknown}"]
    assert answered.labels == ["Größe: a,b"]
    assert (pull.is_open, pull.labels) == (True, ["ça dort, 100% / #zzz?"])
    assert waits.comments_by() == default.comments_by() == []


def test_no_history_gets_an_item_closed_unfairly():
    """Daily decisions over random histories, held to the promises by a separate account of the days."""
    start, settings = datetime(2030, 1, 1, tzinfo=timezone.utc), StaleSettings()
    reporter, maintainer, bot = Actor("reporter"), Actor("maintainer"), Actor("ci[bot]", is_bot=True)
    closings = 0
    for seed in range(300):
        chance, events, is_marked = random.Random(seed), [], False
        last_word, spoke_on, warned_on = reporter, 0, None
        for day in range(90):
            now = start + timedelta(days=day)
            if chance.random() < 0.2:
                actor = chance.choice([reporter, maintainer, bot, bot])
                events.append(Event(chance.choice([Kind.COMMENT, Kind.REVIEW]), now, actor))
                if not actor.is_bot:
                    last_word, spoke_on, warned_on = actor, day, None
            item = Item(1, "", reporter, start, now, (AWAITING, "stale")[: 1 + is_marked])
            steps = decide(item, events, settings, now).steps
            steps = steps[: chance.choice([1, 2, 2])]  # a run may die between two writes
            for step in steps:
                assert step is Action.CLEAR or (last_word == maintainer and day - spoke_on >= 7)
                if step is Action.WARN:
                    assert warned_on is None
                    warned_on = day
                if step in (Action.FAREWELL, Action.CLOSE):
                    assert day - warned_on >= 7
                is_marked = {Action.MARK: True, Action.CLEAR: False}.get(step, is_marked)
                kinds = {Action.WARN: Kind.WARNING, Action.MARK: Kind.LABELED, Action.CLEAR: Kind.UNLABELED}
                events.append(Event(kinds.get(step, Kind.FAREWELL), now, bot, "stale"))
            if Action.CLOSE in steps:
                closings += 1
                break
    assert closings > 100
