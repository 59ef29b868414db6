"""`[tool.wheelyard.stale]`."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from wheelyard.config.table import Table, doc

MAX_DAYS = 36_500
MAX_MESSAGE = 60_000  # GitHub refuses a comment of more than 65,536 characters

_Days = Annotated[float, msgspec.Meta(ge=0, le=MAX_DAYS)]
_Message = Annotated[str, msgspec.Meta(max_length=MAX_MESSAGE)]
_Names = tuple[Annotated[str, msgspec.Meta(min_length=1)], ...]


class Rule(Table, frozen=True):
    labels: Annotated[_Names, doc("The rule applies to an item that has any of these labels.")] = ()
    all_items: Annotated[bool, doc("Apply the rule to every item, in place of `labels`.")] = False
    require_labels: Annotated[_Names, doc("The item must also have all of these labels.")] = ()
    only: Annotated[Literal["issues", "pull-requests"] | None, doc("Apply it to one kind of item.")] = None
    exempt_labels: Annotated[_Names, doc("Further labels that exempt an item under this rule.")] = ()
    awaiting_response: Annotated[
        bool | None,
        doc(
            "Leave an item alone while its reporter has had the last word. "
            "By default true if a label reads like `awaiting response` or `needs info`."
        ),
    ] = None
    days_until_stale: Annotated[_Days, doc("Days without a person's activity before the warning.")] = 7
    days_until_close: Annotated[_Days, doc("Days from the warning to closing.")] = 7
    pr_days_until_stale: Annotated[_Days | None, doc("Replaces `days-until-stale` for pull requests.")] = None
    pr_days_until_close: Annotated[_Days | None, doc("Replaces `days-until-close` for pull requests.")] = None
    never_close: Annotated[bool, doc("Warn and mark, but never close.")] = False
    close_reason: Annotated[
        Literal["not_planned", "completed"], doc("The reason that GitHub shows on a closed issue.")
    ] = "not_planned"
    stale_message: Annotated[
        _Message | None,
        doc("The warning. `{author}`, `{days-until-stale}` and `{days-until-close}` are filled in."),
    ] = None
    close_message: Annotated[_Message | None, doc("The comment on closing; empty for none.")] = None
    pr_stale_message: Annotated[_Message | None, doc("Replaces `stale-message` for pull requests.")] = None
    pr_close_message: Annotated[_Message | None, doc("Replaces `close-message` for pull requests.")] = None

    def __post_init__(self) -> None:
        if bool(self.labels) == self.all_items:
            raise ValueError("a rule needs either `labels` or `all-items = true`")
        if any(text is not None and not text.strip() for text in (self.stale_message, self.pr_stale_message)):
            raise ValueError("the warning cannot be empty, because nothing is closed without one")


DEFAULT_RULES = (
    Rule(labels=("stat:awaiting response",), pr_days_until_stale=14, pr_days_until_close=14),
    Rule(
        labels=("stat:contribution welcome", "stat:good first issue"),
        days_until_stale=180,
        days_until_close=365,
    ),
)


class StaleSettings(Table, frozen=True):
    rule: Annotated[
        tuple[Rule, ...], doc("The first rule that matches an item applies. These replace the default rules.")
    ] = DEFAULT_RULES
    label: Annotated[str, doc("The mark of a stale item.", min_length=1, max_length=50)] = "stale"
    exempt_labels: Annotated[_Names, doc("Labels that exempt an item and clear its mark.")] = (
        "override-stale",
    )
    exempt_assignees: Annotated[
        bool | _Names, doc("Exempt the items assigned to these logins, or with `true` to anyone.")
    ] = False
    exempt_milestones: Annotated[
        bool | _Names, doc("Exempt the items in these milestones, or with `true` in any.")
    ] = False
    exempt_drafts: Annotated[bool, doc("Exempt draft pull requests.")] = False
    exempt_locked: Annotated[bool, doc("Exempt locked items, whose reporters cannot reply.")] = True
    bots: Annotated[_Names, doc("Logins of ordinary accounts that are to count as bots.")] = ()
    max_requests: Annotated[int, doc("The most requests that one run makes.", ge=1)] = 900
    max_writes: Annotated[int, doc("The most comments, label changes and closings in one run.", ge=0)] = 400
    max_wait: Annotated[
        int, doc("The most seconds that one run waits for GitHub's rate limits.", ge=0, le=21_600)
    ] = 300

    def __post_init__(self) -> None:
        if self.label.strip() in ("", ".", ".."):
            raise ValueError(f"`{self.label}` cannot be the mark, because no URL can name it")
        exempting = [*self.exempt_labels, *(name for rule in self.rule for name in rule.exempt_labels)]
        if self.label.casefold() in map(str.casefold, exempting):
            raise ValueError(f"`{self.label}` is both the mark and in `exempt-labels`")
