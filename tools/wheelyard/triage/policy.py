"""Which rule an item falls under, and what that rule means for it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from wheelyard.config.stale import Rule, StaleSettings
from wheelyard.triage.model import Item

_READS_LIKE_AWAITING = re.compile(
    r"(wait|need|pending|requir).*(respon|repl|info|feedback|repro|author|reporter|user|detail|clarif)"
    r"|(respon|repl|info|feedback|repro).*(need|requir|request|pending)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class AppliedRule:
    rule: Rule
    until_stale: timedelta
    until_close: timedelta | None
    is_awaiting_response: bool


def _matches(rule: Rule, item: Item) -> bool:
    return (
        rule.only in (None, "pull-requests" if item.is_pull_request else "issues")
        and (rule.all_items or item.label_like(*rule.labels) is not None)
        and all(map(item.label_like, rule.require_labels))
    )


def policy_for(item: Item, settings: StaleSettings) -> AppliedRule | None:
    rule = next((rule for rule in settings.rule if _matches(rule, item)), None)
    if rule is None:
        return None
    stale, close = rule.days_until_stale, rule.days_until_close
    if item.is_pull_request:
        stale = stale if rule.pr_days_until_stale is None else rule.pr_days_until_stale
        close = close if rule.pr_days_until_close is None else rule.pr_days_until_close
    awaiting = rule.awaiting_response
    if awaiting is None:
        present = filter(item.label_like, (*rule.labels, *rule.require_labels))
        awaiting = any(map(_READS_LIKE_AWAITING.search, present))
    return AppliedRule(
        rule, timedelta(days=stale), None if rule.never_close else timedelta(days=close), awaiting
    )


def _first_exempt(names: Iterable[str], exempt: bool | tuple[str, ...]) -> str | None:
    if isinstance(exempt, bool):
        return next(iter(names), None) if exempt else None
    return next((name for name in names if name.casefold() in map(str.casefold, exempt)), None)


def exemption(item: Item, rule: Rule, settings: StaleSettings) -> str | None:
    if label := item.label_like(*settings.exempt_labels, *rule.exempt_labels):
        return f"it is labelled `{label}`"
    if assignee := _first_exempt(item.assignees, settings.exempt_assignees):
        return f"it is assigned to {assignee}"
    if item.milestone is not None and _first_exempt([item.milestone], settings.exempt_milestones):
        return f"it is in the milestone `{item.milestone}`"
    if item.is_draft and settings.exempt_drafts:
        return "it is a draft"
    if item.is_locked and settings.exempt_locked:
        return "it is locked"
    return None
