"""Requests to GitHub's REST API, within its limits and the run's budget.

PyGithub carries them. Its retries are off: a write that is sent again blindly can post a comment twice, or
close an item that was answered during the wait.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any

import requests

from wheelyard.base.errors import UnusableEnvironment, WheelyardError
from wheelyard.config.stale import StaleSettings
from wheelyard.github.client import SECONDS_BETWEEN_WRITES, api_url, connect

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
_SECONDARY_LIMIT_WAIT = 60.0
_READ_ATTEMPTS = 4
_TIMEOUT = 30


class Clock:
    def now(self) -> datetime:
        return datetime.now(timezone.utc)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class OutOfBudget(UnusableEnvironment):
    """The run may make no more requests."""


class Forbidden(UnusableEnvironment):
    """The token lacks a permission, which no retry will give it."""


class Rejected(WheelyardError):
    """GitHub turned down one request, for a reason that need not concern other items."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Unconfirmed(WheelyardError):
    """A request may or may not have taken effect. Look before making it again."""


class Postponed(Unconfirmed):
    """A rate limit turned the request away. The next one waits for it."""


@dataclass(frozen=True)
class _Reply:
    body: Any
    next_page: str | None


class BudgetedClient:
    def __init__(self, token: str | None, settings: StaleSettings, clock: Clock) -> None:
        self._github = connect(token, timeout=_TIMEOUT, waits_for_limits=False)
        self._url = api_url()
        self._settings = settings
        self._clock = clock
        self._limited_until = self._last_write = self._waited = 0.0
        self._refusals = 0
        self.requests = self.writes = 0

    def close(self) -> None:
        self._github.close()

    def get(self, path: str) -> Any:
        return self._read(path).body

    def get_all(self, path: str) -> Iterator[Any]:
        """Yield the entries of every page."""
        seen = set()
        page: str | None = f"{path}{'&' if '?' in path else '?'}per_page=100"
        while page:
            seen.add(page)
            reply = self._read(page)
            if not isinstance(reply.body, list) or reply.next_page in seen:
                raise self.unexpected(f"{path} is not a list with an end")
            yield from reply.body
            page = reply.next_page

    def write(self, method: str, path: str, body: object = None) -> None:
        self.wait_to_write()
        self.writes += 1
        try:
            self._send(method, path, body)
        finally:
            self._last_write = self._seconds()

    def reserve(self, writes: int, reads: int) -> None:
        """Stop now rather than half-way through an item."""
        if self.writes + writes > self._settings.max_writes:
            raise OutOfBudget(f"`stale.max-writes` allows {self._settings.max_writes} writes a run")
        if self.requests + writes + reads > self._settings.max_requests:
            raise OutOfBudget(f"`stale.max-requests` allows {self._settings.max_requests} requests a run")

    def wait_to_write(self) -> None:
        self.reserve(writes=1, reads=0)
        self._wait_for_limit()
        if (pause := self._last_write + SECONDS_BETWEEN_WRITES - self._seconds()) > 0:
            self._clock.sleep(min(pause, SECONDS_BETWEEN_WRITES))

    def is_limited(self) -> bool:
        return self._limited_until > self._seconds()

    def unexpected(self, detail: str) -> UnusableEnvironment:
        return UnusableEnvironment(
            f"{self._url} does not answer as GitHub's API does: {detail}", "Check GITHUB_API_URL."
        )

    def _seconds(self) -> float:
        return self._clock.now().timestamp()

    def _wait_for_limit(self) -> None:
        if (pause := self._limited_until - self._seconds()) <= 0:
            return
        if self._waited + pause > self._settings.max_wait:
            raise OutOfBudget(
                f"GitHub's rate limit lasts another {pause:.0f} s, which is more than `stale.max-wait` leaves"
            )
        self._waited += pause
        self._clock.sleep(pause)

    def _read(self, path: str) -> _Reply:
        failures = 0
        while True:
            try:
                return self._send("GET", path)
            except Postponed:
                continue
            except Unconfirmed as error:
                failures += 1
                if failures == _READ_ATTEMPTS:
                    raise UnusableEnvironment(
                        error.cause, "Check the network and GITHUB_API_URL, or try again later."
                    ) from error
                self._clock.sleep(2 ** (failures - 1))

    def _send(self, method: str, path: str, body: object = None) -> _Reply:
        self.reserve(writes=0, reads=1)
        self._wait_for_limit()
        self.requests += 1
        request = f"{method} {path.partition('?')[0]}"
        try:
            # Of an absolute URL PyGithub uses the path only, so no `Link` can send the token elsewhere.
            status, headers, text = self._github.requester.requestJson(
                method, path, None, dict(_HEADERS), body
            )
        except requests.RequestException as error:
            raise Unconfirmed(f"{request} got no answer from {self._url} ({type(error).__name__})") from error
        except (RuntimeError, ValueError) as error:  # a redirect to elsewhere, or a senseless header
            raise self.unexpected(str(error)) from error
        try:
            content = json.loads(text)
        except (ValueError, RecursionError):
            content = None
        message = str(content.get("message", ""))[:300] if isinstance(content, dict) else ""
        answer = f"GitHub answered {request} with {status} {message}".rstrip()
        if self._note_limits(status, headers, message):
            raise Postponed(answer)
        if 200 <= status < 300:
            links = requests.utils.parse_header_links(headers.get("link", ""))
            return _Reply(content, next((link["url"] for link in links if link.get("rel") == "next"), None))
        if status >= 500:
            raise Unconfirmed(answer)
        if status in (401, 403) and not re.search(r"\bis locked\b", message):
            raise Forbidden(
                answer, "GITHUB_TOKEN must be valid, with `issues: write` and `pull-requests: write`."
            )
        raise Rejected(status, answer)

    def _note_limits(self, status: int, headers: dict[str, str], message: str) -> bool:
        """Work out when the next request may go, and say whether a limit turned this one away."""
        now = self._seconds()
        pause = None
        if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")):
            pause = float(reset) - (_http_time(headers.get("date", "")) or now) + 1
        says_limit = re.search("rate limit|abuse detection", message, re.IGNORECASE)
        refused = status == 429 or (status == 403 and bool(says_limit or "retry-after" in headers or pause))
        if refused:
            retry_after = headers.get("retry-after", "").strip()
            if retry_after.isdecimal():
                pause = float(retry_after)
            elif moment := _http_time(retry_after):
                pause = moment - now
            pause = max(1.0, _SECONDARY_LIMIT_WAIT * 2 ** min(self._refusals, 9) if pause is None else pause)
            self._refusals += 1
        self._limited_until = now + (pause or 0)
        return refused


def _http_time(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp()
    except ValueError:
        return None
