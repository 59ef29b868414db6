"""An issue or pull request and its history, reduced to what triage needs."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Actor:
    login: str
    is_bot: bool = False


@dataclass(frozen=True)
class Item:
    number: int
    title: str
    author: Actor
    created_at: datetime
    updated_at: datetime
    labels: tuple[str, ...] = ()
    assignees: tuple[str, ...] = ()
    milestone: str | None = None
    comments: int | None = None
    is_pull_request: bool = False
    is_draft: bool = False
    is_locked: bool = False
    is_open: bool = True
    repository: str = ""

    def label_like(self, *names: str) -> str | None:
        """Return the item's own spelling of one of `names`."""
        wanted = {name.casefold() for name in names}
        return next((label for label in self.labels if label.casefold() in wanted), None)


class Kind(enum.Enum):
    COMMENT = "comment"
    REVIEW = "review"
    COMMIT = "commit"
    PUSH = "push"
    READY = "request for review"
    REOPENING = "reopening"
    LABELED = "label"
    UNLABELED = "removal of a label"
    WARNING = "warning"  # our own two comments
    FAREWELL = "farewell"


ACTIVITY = frozenset({Kind.COMMENT, Kind.REVIEW, Kind.COMMIT, Kind.PUSH, Kind.READY, Kind.REOPENING})


@dataclass(frozen=True)
class Event:
    kind: Kind
    at: datetime
    actor: Actor
    label: str = ""
    commit: str = ""  # a commit's own hash, or for a warning that of the last commit a person had made
    by_outsider: bool = False  # GitHub says that its author has no role in the repository


class Action(enum.Enum):
    """One write."""

    WARN = "warn"
    MARK = "mark"
    CLEAR = "clear"
    FAREWELL = "comment"
    CLOSE = "close"


@dataclass(frozen=True)
class Decision:
    reason: str
    steps: tuple[Action, ...] = ()
    comment: str = ""  # the text of WARN or FAREWELL

    @property
    def action(self) -> str:
        return self.steps[-1].value if self.steps else "leave"
