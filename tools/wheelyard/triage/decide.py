"""What to do with one item: a pure function of the item, its timeline, the settings and the clock.

The timeline is the only memory. A decision lists just the writes that the timeline does not show yet, which
is why a run can stop anywhere and the next one writes nothing twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from wheelyard.config.stale import StaleSettings
from wheelyard.triage import messages
from wheelyard.triage.messages import days
from wheelyard.triage.model import ACTIVITY, Action, Decision, Event, Item, Kind
from wheelyard.triage.policy import AppliedRule, exemption, policy_for

_NEVER = -1  # the position of an event that did not happen: before all that did
# A bot's comment and label belong together if they are this close.
_SAME_VISIT = timedelta(minutes=10)


def decide_from_labels(item: Item, settings: StaleSettings) -> Decision | None:
    """Return the decision, if it needs no timeline."""
    if not item.is_open:
        return Decision("it is already closed")
    policy = policy_for(item, settings)
    if policy:
        reason = exemption(item, policy.rule, settings)
    elif label := item.label_like(*settings.exempt_labels):
        reason = f"it is labelled `{label}`"
    else:
        return Decision("no rule applies")
    if reason is None:
        return None
    return Decision(f"exempt: {reason}", (Action.CLEAR,) if item.label_like(settings.label) else ())


def decide(item: Item, timeline: Sequence[Event], settings: StaleSettings, now: datetime) -> Decision:
    """Decide what to do with an item. `timeline` is oldest first."""
    if decision := decide_from_labels(item, settings):
        return decision
    policy = policy_for(item, settings)
    assert policy is not None
    history = _History(item, timeline, policy, settings)
    is_marked = item.label_like(settings.label) is not None
    if policy.is_awaiting_response and history.reporter_has_last_word():
        reason = "the reporter has had the last word, so the maintainers owe the reply"
        return Decision(reason, (Action.CLEAR,) if is_marked else ())
    return _when_marked(history, now) if is_marked else _when_unmarked(history, now)


class _History:
    """Positions in a timeline. They order events better than times do, which are whole seconds."""

    def __init__(
        self, item: Item, events: Sequence[Event], policy: AppliedRule, settings: StaleSettings
    ) -> None:
        self.item, self.events, self.policy = item, events, policy
        rule = policy.rule
        self.activity = [event for event in events if event.kind in ACTIVITY and not event.actor.is_bot]
        self.last_commit = next((e.commit for e in reversed(self.activity) if e.kind is Kind.COMMIT), "")
        self.marked = self._last_label(Kind.LABELED, settings.label)
        present = filter(item.label_like, rule.labels)
        # The clock starts with the latest of these.
        self.start = max(
            self.last(lambda event: event.kind in ACTIVITY and not event.actor.is_bot),
            min((self._last_label(Kind.LABELED, name) for name in present), default=_NEVER),
            self._last_label(Kind.LABELED, *rule.require_labels),
            self._last_label(Kind.UNLABELED, settings.label, *settings.exempt_labels, *rule.exempt_labels),
        )
        self.warned = self.last(lambda event: event.kind is Kind.WARNING)

    def last(self, is_wanted: Callable[[Event], bool]) -> int:
        return max((index for index, event in enumerate(self.events) if is_wanted(event)), default=_NEVER)

    def _last_label(self, kind: Kind, *names: str) -> int:
        wanted = {name.casefold() for name in names}
        return self.last(lambda event: event.kind is kind and event.label.casefold() in wanted)

    def time_of(self, position: int) -> datetime:
        return self.item.created_at if position == _NEVER else self.events[position].at

    def describe_start(self) -> str:
        if self.start == _NEVER:
            return "it was opened"
        event = self.events[self.start]
        if event.kind in ACTIVITY:
            return f"a {event.kind.value} by {event.actor.login}"
        return f"`{event.label}` was {'added' if event.kind is Kind.LABELED else 'removed'}"

    def was_pushed_since_warning(self) -> bool:
        """Return whether the pull request got a commit after the warning.

        A commit bears the date when it was made, which can be long before its push.
        """
        return self.warned > self.start and self.events[self.warned].commit != self.last_commit

    def warning_of_another_bot(self) -> int:
        if self.marked == _NEVER or not (mark := self.events[self.marked]).actor.is_bot:
            return _NEVER
        return self.last(
            lambda event: (
                event.kind is Kind.COMMENT
                and event.actor == mark.actor
                and abs(event.at - mark.at) <= _SAME_VISIT
            )
        )

    def reporter_has_last_word(self) -> bool:
        reporter = self.item.author
        triagers = {event.actor for event in self.events if event.kind is Kind.LABELED}

        def is_reporters(event: Event) -> bool:
            # A commit names no account, and on a pull request is nearly always its author's.
            return event.kind is Kind.COMMIT or event.actor.login.casefold() == reporter.login.casefold()

        def is_maintainers(event: Event) -> bool:
            return not is_reporters(event) and (event.actor in triagers or not event.by_outsider)

        words = self.activity
        # A bystander's "same here" answers nobody. But GitHub can show a private member as an outsider,
        # so where no known maintainer has spoken, anyone may have asked the question.
        if any(map(is_maintainers, words)):
            words = [event for event in words if is_reporters(event) or is_maintainers(event)]
        return is_reporters(words[-1]) if words else not reporter.is_bot


def _warn(history: _History, reason: str, *steps: Action) -> Decision:
    text = messages.warning(history.item, history.policy, history.last_commit)
    return Decision(reason, (Action.WARN, *steps), text)


def _when_unmarked(history: _History, now: datetime) -> Decision:
    if history.warned > history.start:
        if not history.was_pushed_since_warning():
            return Decision("the warning was posted, but the mark is missing", (Action.MARK,))
        quiet = now - history.item.updated_at
        state = f"quiet for {days(quiet)}, since a push"
    else:
        quiet = now - history.time_of(history.start)
        state = f"quiet for {days(quiet)}, since {history.describe_start()}"
    reason = f"{state}; stale after {days(history.policy.until_stale)}"
    return _warn(history, reason, Action.MARK) if quiet >= history.policy.until_stale else Decision(reason)


def _when_marked(history: _History, now: datetime) -> Decision:
    if history.start > history.marked:
        return Decision(f"after the mark: {history.describe_start()}", (Action.CLEAR,))
    if history.was_pushed_since_warning():
        return Decision("after the warning: a push", (Action.CLEAR,))
    warned = history.warned if history.warned > history.start else history.warning_of_another_bot()
    if warned <= history.start:
        gap = history.time_of(history.marked) - history.time_of(history.warned)
        if history.warned != _NEVER and gap <= _SAME_VISIT:
            return Decision(f"after the warning: {history.describe_start()}", (Action.CLEAR,))
        return _warn(history, "it is marked, but nobody was warned")
    waited = now - history.time_of(max(warned, history.marked))
    until_close = history.policy.until_close
    if until_close is None:
        return Decision(f"stale for {days(waited)}; its rule never closes")
    reason = f"no reply in the {days(waited)} since the warning; closes after {days(until_close)}"
    if waited < until_close:
        return Decision(reason)
    text = messages.farewell(history.item, history.policy)
    if not text or history.last(lambda event: event.kind is Kind.FAREWELL) > warned:
        return Decision(reason, (Action.CLOSE,))
    return Decision(reason, (Action.FAREWELL, Action.CLOSE), text)
