"""Which timelines a run reads, and in what order. Each costs a request, so the list has to settle most.

`updated_at` cannot settle an item, since a bot moves it too. It does tell the items that probably need a
write, which are all read, from those that only might. The latter take turns, by the date.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from wheelyard.config.stale import StaleSettings
from wheelyard.triage.decide import decide_from_labels
from wheelyard.triage.messages import days
from wheelyard.triage.model import Decision, Item
from wheelyard.triage.policy import policy_for

_QUIET_RUN_REQUESTS = 95
_FEWEST_TURNS = 20
_FRESH = timedelta(days=3)  # an update that a daily run, even after a missed day, may not have seen


@dataclass
class Agenda:
    to_visit: list[Item] = field(default_factory=list)
    settled: list[tuple[Item, Decision]] = field(default_factory=list)
    without_rule: int = 0


def draw_up(items: Sequence[Item], settings: StaleSettings, now: datetime, requests_made: int) -> Agenda:
    agenda = Agenda()
    due: list[Item] = []
    answered: list[Item] = []  # marked, and updated of late
    doubtful: list[Item] = []
    for item in items:
        policy, decision = policy_for(item, settings), decide_from_labels(item, settings)
        untouched = now - item.updated_at
        if decision and decision.steps:
            due.append(item)
        elif policy is None:
            agenda.without_rule += 1
        elif decision:
            agenda.settled.append((item, decision))
        elif item.label_like(settings.label):
            if policy.until_close is not None and untouched >= policy.until_close:
                due.append(item)
            else:
                (answered if untouched <= _FRESH else doubtful).append(item)
        elif (age := now - item.created_at) < policy.until_stale:
            reason = f"opened {days(age)} ago; stale after {days(policy.until_stale)}"
            agenda.settled.append((item, Decision(reason)))
        else:
            never_answered = policy.is_awaiting_response and item.comments == 0 and not item.is_pull_request
            (due if untouched >= policy.until_stale and not never_answered else doubtful).append(item)

    # A new order each day, so that a budget that runs out does not leave the same items every time.
    today = now.toordinal()
    for group in (due, answered, doubtful):
        random.Random(today).shuffle(group)
    allowance = max(_FEWEST_TURNS, _QUIET_RUN_REQUESTS - requests_made - _cost([*due, *answered]))
    # Turns go by number, which keeps them fair as items come and go but uneven, hence the room to spare.
    period = 1 if _cost(doubtful) <= allowance else math.ceil(1.5 * _cost(doubtful) / allowance)
    agenda.to_visit = [*due, *answered]
    for item in doubtful:
        if item.number % period == today % period and allowance > 0:
            allowance -= _cost([item])
            agenda.to_visit.append(item)
        else:
            reason = f"updated {days(now - item.updated_at)} ago; its timeline is read every {period} days"
            agenda.settled.append((item, Decision(reason)))
    return agenda


def _cost(items: Sequence[Item]) -> int:
    return sum(2 if item.is_pull_request else 1 for item in items)
