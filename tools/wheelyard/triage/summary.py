"""A run's result, as lines for the log and as Markdown for the job's summary page."""

from __future__ import annotations

from collections import Counter

from wheelyard.triage.sweep import Outcome, SweepResult

_PAST = {"warn": "warned", "mark": "marked", "clear": "cleared", "close": "closed", "leave": "left alone"}
_MAX_ROWS = 300  # GitHub drops a summary of more than 1 MiB
_MAX_CELL = 256
_MAX_NUMBERS = 50


def outcome_line(outcome: Outcome, dry_run: bool) -> str:
    action = _action(outcome.action, dry_run)
    return f'#{outcome.item.number} {action}: {outcome.reason} ("{outcome.item.title}")'


def _action(action: str, dry_run: bool) -> str:
    return f"would {action}" if dry_run and action in _PAST else _PAST.get(action, action)


def closing_lines(result: SweepResult, requests: int, dry_run: bool) -> list[str]:
    counts = Counter(outcome.action for outcome in result.outcomes)
    parts = [
        f"{_action(action, dry_run)} {counts[action]}" for action in (*_PAST, "failed") if counts[action]
    ]
    parts.append(f"under no rule {result.without_rule}")
    lines = [f"{result.open_items} open: {', '.join(parts)}. Requests: {requests}."]
    if result.stopped_by:
        numbers = sorted(item.number for item in result.left)
        listed = ", ".join(f"#{number}" for number in numbers[:_MAX_NUMBERS])
        more = f" and {len(numbers) - _MAX_NUMBERS} more" if len(numbers) > _MAX_NUMBERS else ""
        lines.append(f"Stopped early: {result.stopped_by.cause}.")
        lines.append(f"{len(numbers)} left for the next run: {listed}{more}.")
    return lines


def _as_text(text: str) -> str:
    """Escape a text with entities, to which neither Markdown nor HTML gives any other meaning."""
    printable = (char if char.isprintable() else " " for char in text)
    return "".join(char if char.isalnum() or char in " ,'" else f"&#{ord(char)};" for char in printable)


def markdown(result: SweepResult, requests: int, dry_run: bool) -> str:
    blocks = ["## Stale triage (dry run)" if dry_run else "## Stale triage"]
    blocks += map(_as_text, closing_lines(result, requests, dry_run))
    acted = [outcome for outcome in result.outcomes if outcome.action != "leave"]
    rows = ["| item | action | reason | title |", "|---|---|---|---|"]
    for outcome in sorted(acted, key=lambda each: each.item.number)[:_MAX_ROWS]:
        reason, title = (_as_text(text[:_MAX_CELL]) for text in (outcome.reason, outcome.item.title))
        # Inside <code>, GitHub makes no link of an address or a mention.
        action = _action(outcome.action, dry_run)
        rows.append(f"| #{outcome.item.number} | {action} | {reason} | <code>{title}</code> |")
    if acted:
        blocks.append("\n".join(rows))
    if len(acted) > _MAX_ROWS:
        blocks.append(f"The log has the other {len(acted) - _MAX_ROWS}.")
    return "\n\n".join(blocks) + "\n"
