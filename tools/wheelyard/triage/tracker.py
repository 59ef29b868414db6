"""One repository's issues and pull requests on GitHub: the endpoints that triage uses."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote

import msgspec

from wheelyard.base.errors import UsageError
from wheelyard.config.stale import StaleSettings
from wheelyard.github.client import is_repository_name, is_token
from wheelyard.triage.client import BudgetedClient, Clock, Forbidden, Rejected
from wheelyard.triage.model import Event, Item
from wheelyard.triage.payloads import Decoder

GONE = (404, 410)


class Tracker:
    def __init__(self, client: BudgetedClient, repository: str, settings: StaleSettings) -> None:
        self.client = client
        self.repository = repository
        self._base = f"/repos/{repository}"
        self._decoder = Decoder(settings.bots, lambda: self._own_login)

    @cached_property
    def _own_login(self) -> str | None:
        """Return the account behind a personal token. An app's token, a workflow's among them, has none."""
        try:
            with self._decoding():
                return str(msgspec.convert(self.client.get("/user"), dict).get("login"))
        except (Forbidden, Rejected):
            return None

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except msgspec.ValidationError as error:
            raise self.client.unexpected(str(error)) from error

    def open_items(self) -> list[Item]:
        # In this order neither an update nor a new issue moves an item to a page that is already read.
        payloads = self.client.get_all(f"{self._base}/issues?state=open&sort=created&direction=asc")
        try:
            with self._decoding():
                return list({item.number: item for item in map(self._decoder.item, payloads)}.values())
        except Rejected as error:
            raise UsageError(
                error.cause,
                "Check GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the issues.",
            ) from error

    def reread(self, item: Item) -> Item:
        with self._decoding():
            fresh = self._decoder.item(self.client.get(self._path(item)))
        if (fresh.number, fresh.repository) != (item.number, item.repository):
            raise Rejected(410, "it was transferred")
        return fresh

    def timeline(self, item: Item) -> list[Event]:
        entries, review_comments = list(self.client.get_all(f"{self._path(item)}/timeline")), []
        if item.is_pull_request:
            # A reply in a review thread need not appear in the timeline.
            with _unless_gone():
                review_comments = list(self.client.get_all(f"{self._base}/pulls/{item.number}/comments"))
        with self._decoding():
            return self._decoder.timeline(item, entries, review_comments)

    def comment(self, item: Item, text: str) -> None:
        self.client.write("POST", f"{self._path(item)}/comments", {"body": text})

    def add_label(self, item: Item, name: str) -> None:
        self.client.write("POST", f"{self._path(item)}/labels", {"labels": [name]})

    def remove_label(self, item: Item, name: str) -> None:
        with _unless_gone():
            self.client.write("DELETE", f"{self._path(item)}/labels/{quote(name, safe='')}")

    def close(self, item: Item, reason: str) -> None:
        change = {"state": "closed"} | ({} if item.is_pull_request else {"state_reason": reason})
        self.client.write("PATCH", self._path(item), change)

    def _path(self, item: Item) -> str:
        return f"{self._base}/issues/{item.number}"


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except Rejected as error:
        if error.status not in GONE:
            raise


def from_environment(settings: StaleSettings, clock: Clock, needs_token: bool) -> Tracker:
    repository = os.environ.get("GITHUB_REPOSITORY", "").strip()
    if not is_repository_name(repository):
        found = f"is `{repository}`" if repository else "is not set"
        raise UsageError(f"GITHUB_REPOSITORY {found}", "Set it to `owner/name`.")
    token = os.environ.get("GITHUB_TOKEN", "").strip()
    if needs_token and not token:
        raise UsageError(
            "GITHUB_TOKEN is not set",
            "Set it to a token with `issues: write` and `pull-requests: write`, or use --dry-run.",
        )
    if token and not is_token(token):
        raise UsageError("GITHUB_TOKEN holds a character that no token has", "Set it to the token alone.")
    return Tracker(BudgetedClient(token or None, settings, clock), repository, settings)
