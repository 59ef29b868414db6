"""One run: list everything, then visit the items that may need a write."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from wheelyard.base.errors import UnusableEnvironment, WheelyardError
from wheelyard.config.stale import StaleSettings
from wheelyard.triage.agenda import draw_up
from wheelyard.triage.client import Clock, OutOfBudget, Postponed, Rejected, Unconfirmed
from wheelyard.triage.decide import decide
from wheelyard.triage.model import Action, Decision, Event, Item
from wheelyard.triage.policy import policy_for
from wheelyard.triage.tracker import GONE, Tracker

_MAX_LOST_WRITES = 3  # for one item; after that GitHub is taken to be down
_SETTLING_SECONDS = 3  # for a write whose answer was lost to show in the timeline
_READS_BEFORE_CLOSING = 3


@dataclass(frozen=True)
class Outcome:
    item: Item
    action: str  # a decision's, or `failed`
    reason: str


@dataclass
class SweepResult:
    open_items: int
    without_rule: int
    outcomes: list[Outcome] = field(default_factory=list)
    left: list[Item] = field(default_factory=list)
    stopped_by: WheelyardError | None = None


class Sweep:
    def __init__(self, tracker: Tracker, settings: StaleSettings, clock: Clock, dry_run: bool) -> None:
        self._tracker = tracker
        self._client = tracker.client
        self._settings = settings
        self._clock = clock
        self._dry_run = dry_run

    def run(self, on_outcome: Callable[[Outcome], None]) -> SweepResult:
        # Closing an item shifts the pages, so nothing is written until the whole list is in hand.
        try:
            items = self._tracker.open_items()
        except OutOfBudget as error:
            raise UnusableEnvironment(
                f"stopped before the open items were listed, so all are left: {error.cause}",
                "Raise that setting, or run again later.",
            ) from error
        agenda = draw_up(items, self._settings, self._clock.now(), self._client.requests)
        result = SweepResult(len(items), agenda.without_rule)

        def record(outcome: Outcome) -> None:
            result.outcomes.append(outcome)
            on_outcome(outcome)

        for item, decision in agenda.settled:
            record(Outcome(item, decision.action, decision.reason))
        for position, item in enumerate(agenda.to_visit):
            try:
                decision = self._visit(item)
                record(Outcome(item, decision.action, decision.reason))
            except Rejected as error:
                record(Outcome(item, "failed", error.cause))
            except WheelyardError as error:
                result.left, result.stopped_by = agenda.to_visit[position:], error
                break
        return result

    def _decide(self, item: Item, timeline: list[Event]) -> Decision:
        return decide(item, timeline, self._settings, self._clock.now())

    def _look(self, item: Item, afresh: bool) -> tuple[Item, Decision]:
        """Decide on an item. The list can be minutes old, so no write rests on it alone."""
        try:
            timeline = self._tracker.timeline(item)
            if afresh or (self._decide(item, timeline).steps and not self._dry_run):
                item = self._tracker.reread(item)
            return item, self._decide(item, timeline)
        except Rejected as error:
            if error.status in GONE:
                return item, Decision("it was deleted or transferred")
            raise

    def _visit(self, item: Item) -> Decision:
        item, decision = self._look(item, afresh=False)
        if self._dry_run:
            return decision
        intended, lost_writes = decision, 0
        while decision.steps:
            try:
                return self._carry_out(item, decision)
            except Postponed:
                pass
            except Unconfirmed as error:
                lost_writes += 1
                if lost_writes == _MAX_LOST_WRITES:
                    raise UnusableEnvironment(error.cause, "Run it again later.") from error
                self._clock.sleep(_SETTLING_SECONDS * lost_writes)
            intended = decision
            item, decision = self._look(item, afresh=True)
        return intended if self._took_effect(item, intended) else decision

    def _took_effect(self, item: Item, intended: Decision) -> bool:
        is_marked = item.label_like(self._settings.label) is not None
        effects = {"mark": is_marked, "warn": is_marked, "clear": not is_marked, "close": not item.is_open}
        return effects.get(intended.action, False)

    def _carry_out(self, item: Item, decision: Decision) -> Decision:
        closes = Action.CLOSE in decision.steps
        self._client.reserve(writes=len(decision.steps), reads=_READS_BEFORE_CLOSING * closes)
        for step in decision.steps:
            if step is Action.CLOSE:
                return self._close(item)
            if step is Action.MARK:
                self._tracker.add_label(item, self._settings.label)
            elif step is Action.CLEAR:
                self._tracker.remove_label(item, item.label_like(self._settings.label) or "")
            else:
                self._tracker.comment(item, decision.comment)
        return decision

    def _close(self, item: Item) -> Decision:
        # Any waiting comes first, so that nothing but the request itself follows the last look.
        self._client.wait_to_write()
        item, decision = self._look(item, afresh=True)
        policy = policy_for(item, self._settings)
        if policy is None or Action.CLOSE not in decision.steps:
            return self._carry_out(item, decision) if decision.steps else decision
        if self._client.is_limited():
            raise Postponed("the rate limit ran out just before closing")
        self._tracker.close(item, policy.rule.close_reason)
        return decision
