"""The two comments that triage posts. Each ends in a hidden line, by which a later run knows it.

That line is a stored format: comments stay on GitHub, so every later version must go on reading it.
"""

from __future__ import annotations

import re
from datetime import timedelta

from wheelyard.base.errors import UsageError
from wheelyard.triage.model import Item, Kind
from wheelyard.triage.policy import AppliedRule

FORMAT = 1
_SIGNATURE = re.compile(r"^<!-- wheelyard-stale format=(\d{1,9}) (\w+)(?: commit=(\w+))?[^\n]*-->\s*\Z", re.M)
_KINDS = {"warning": Kind.WARNING, "closing": Kind.FAREWELL}


def days(span: timedelta) -> str:
    number = f"{round(span / timedelta(days=1), 1):g}"
    return f"{number} day{'' if number == '1' else 's'}"


def is_signed(body: str) -> bool:
    return _SIGNATURE.search(body) is not None


def read_signature(body: str) -> tuple[Kind, str]:
    """Return what a comment of our own is, and the commit that it names."""
    found = _SIGNATURE.search(body)
    if found and int(found[1]) > FORMAT:
        raise UsageError(f"a newer wheelyard has commented here, in format {found[1]}", "Upgrade wheelyard.")
    return (_KINDS.get(found[2], Kind.COMMENT), found[3] or "") if found else (Kind.COMMENT, "")


def _noun(item: Item) -> str:
    return "pull request" if item.is_pull_request else "issue"


def _choose(item: Item, general: str | None, for_pull_requests: str | None) -> str | None:
    return for_pull_requests if item.is_pull_request and for_pull_requests is not None else general


def _finish(text: str, item: Item, policy: AppliedRule, signature: str) -> str:
    values = {
        "{author}": item.author.login,
        "{days-until-stale}": days(policy.until_stale).split()[0],
        "{days-until-close}": "" if policy.until_close is None else days(policy.until_close).split()[0],
    }
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    return f"{text.rstrip()}\n\n<!-- wheelyard-stale format={FORMAT} {signature} -->"


def warning(item: Item, policy: AppliedRule, last_commit: str) -> str:
    text = _choose(item, policy.rule.stale_message, policy.rule.pr_stale_message)
    if text is None:
        state = "has waited for a reply" if policy.is_awaiting_response else "has had no activity"
        text = f"This {_noun(item)} {state} for {days(policy.until_stale)}, so it is now marked as stale. "
        if policy.until_close is not None:
            text += f"It will be closed in {days(policy.until_close)} if nothing more happens. "
        text += "A comment clears the mark."
    return _finish(text, item, policy, f"warning commit={last_commit}" if last_commit else "warning")


def farewell(item: Item, policy: AppliedRule) -> str:
    """Return the closing comment, or nothing if the rule wants none."""
    text = _choose(item, policy.rule.close_message, policy.rule.pr_close_message)
    if text is None:
        text = (
            f"This {_noun(item)} is being closed because nothing has happened since the warning. "
            "If it still matters, reopen it or say so here."
        )
    return _finish(text, item, policy, "closing") if text.strip() else ""
