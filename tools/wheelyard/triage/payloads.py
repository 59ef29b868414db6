"""GitHub's JSON for issues and timelines, turned into the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

import msgspec

from wheelyard.triage import messages
from wheelyard.triage.model import Actor, Event, Item, Kind

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_KINDS = {
    "commented": Kind.COMMENT,
    "reviewed": Kind.REVIEW,
    "committed": Kind.COMMIT,
    "head_ref_force_pushed": Kind.PUSH,
    "ready_for_review": Kind.READY,
    "reopened": Kind.REOPENING,
    "labeled": Kind.LABELED,
    "unlabeled": Kind.UNLABELED,
}
_COMMENT_GROUPS = ("line_commented", "commit_commented")
_WITH_A_ROLE = (None, "OWNER", "MEMBER", "COLLABORATOR")


class _User(msgspec.Struct):
    login: str
    type: str = "User"


class _Label(msgspec.Struct):
    name: str


class _Milestone(msgspec.Struct):
    title: str


class _Issue(msgspec.Struct):
    number: int
    title: str
    state: str
    created_at: _Time
    updated_at: _Time
    user: _User | None = None
    labels: list[_Label | str] = []
    assignees: list[_User] | None = None
    milestone: _Milestone | None = None
    comments: int | None = None
    pull_request: dict[str, Any] | None = None
    draft: bool | None = None
    locked: bool = False
    repository_url: str = ""


class _GitIdentity(msgspec.Struct):
    date: _Time | None = None
    name: str = ""
    email: str = ""


class _Entry(msgspec.Struct):
    """The fields of all the kinds of timeline entry that matter."""

    actor: _User | None = None
    user: _User | None = None
    author_association: str | None = None
    created_at: _Time | None = None
    submitted_at: _Time | None = None
    body: str | None = None
    label: _Label | None = None
    sha: str = ""
    author: _GitIdentity | None = None
    committer: _GitIdentity | None = None


class Decoder:
    """Decodes GitHub's payloads.

    It raises msgspec.ValidationError for any that is not in the documented shape.
    """

    def __init__(self, bots: Iterable[str], own_login: Callable[[], str | None]) -> None:
        self._bots = {login.casefold() for login in bots}
        self._own_login = own_login

    def _actor(self, user: _User | None) -> Actor:
        if user is None:
            return Actor("ghost")  # GitHub's name for a deleted account
        return Actor(user.login, user.type == "Bot" or self._is_bot_name(user.login))

    def _is_bot_name(self, name: str) -> bool:
        return "[bot]" in name or name.casefold() in self._bots

    def item(self, payload: object) -> Item:
        issue = msgspec.convert(payload, _Issue)
        return Item(
            number=issue.number,
            title=issue.title,
            author=self._actor(issue.user),
            created_at=issue.created_at,
            updated_at=issue.updated_at,
            labels=tuple(label if isinstance(label, str) else label.name for label in issue.labels),
            assignees=tuple(user.login for user in issue.assignees or ()),
            milestone=issue.milestone.title if issue.milestone else None,
            comments=issue.comments,
            is_pull_request=issue.pull_request is not None,
            is_draft=bool(issue.draft),
            is_locked=issue.locked,
            repository=issue.repository_url,
            is_open=issue.state == "open",
        )

    def timeline(self, item: Item, entries: list[Any], review_comments: list[Any]) -> list[Event]:
        """Return an item's events, oldest first."""
        events: list[Event] = []
        remarks = list(review_comments)
        for entry in msgspec.convert(entries, list[dict[str, Any]]):
            name = str(entry.get("event")).replace("-", "_")  # GitHub documents both spellings
            if name in _COMMENT_GROUPS:
                remarks += msgspec.convert(entry.get("comments") or [], list)
            elif name in _KINDS and (event := self._event(_KINDS[name], entry)):
                if event.kind is Kind.COMMIT:
                    # Its date is whatever its maker's clock said, but it came after the entry before it.
                    earliest = events[-1].at if events else item.created_at
                    event = replace(event, at=max(earliest, min(event.at, item.updated_at)))
                events.append(event)
        events += filter(None, (self._event(Kind.REVIEW, remark) for remark in remarks))
        return sorted(events, key=lambda event: event.at)

    def _event(self, kind: Kind, payload: object) -> Event | None:
        entry = msgspec.convert(payload, _Entry)
        if makers := [maker for maker in (entry.author, entry.committer) if maker and kind is Kind.COMMIT]:
            # A person who amends a bot's commit is active; a bot that rebases a person's commit is not.
            maker = makers[0] if makers[-1].name == "GitHub" else makers[-1]
            actor = Actor(maker.name, self._is_bot_name(maker.name) or self._is_bot_name(maker.email))
            made = makers[-1].date or makers[0].date
            return Event(kind, made, actor, commit=entry.sha) if made else None
        at = entry.submitted_at or entry.created_at
        if at is None:
            return None  # a review that is still being written
        actor, commit = self._actor(entry.user or entry.actor), ""
        # Anyone can paste the hidden line. It counts only from a bot, or from this token's own account.
        is_signed = kind is Kind.COMMENT and messages.is_signed(entry.body or "")
        if is_signed and (actor.is_bot or actor.login == self._own_login()):
            kind, commit = messages.read_signature(entry.body or "")
        label = entry.label.name if entry.label else ""
        return Event(kind, at, actor, label, commit, entry.author_association not in _WITH_A_ROLE)
