"""Connects to GitHub's REST API, for `stale` and for publishing a release."""

from __future__ import annotations

import contextlib
import os
import re
from urllib.parse import urlsplit

import github

from wheelyard import __version__
from wheelyard.base.errors import UsageError

SECONDS_BETWEEN_WRITES = 1.0  # as GitHub asks, to stay clear of its secondary rate limit
_PAGE_SIZE = 100


def is_repository_name(name: str) -> bool:
    """Return whether a name is of the form `owner/name`."""
    return re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII) is not None


def is_token(text: str) -> bool:
    """Return whether a text can go in a header as a token."""
    return re.fullmatch(r"[!-~]+", text) is not None


def api_url() -> str:
    url = os.environ.get("GITHUB_API_URL", "").strip().rstrip("/") or github.Consts.DEFAULT_BASE_URL
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return url
    raise UsageError("GITHUB_API_URL is not a plain http or https URL", "Unset it to use github.com.")


def connect(token: str | None, *, timeout: int, waits_for_limits: bool) -> github.Github:
    """Return a client for `api_url()`.

    It never repeats a request after a server error, which may have been a write.

    With `waits_for_limits` it paces its writes and sits out rate limits. Without, that is the caller's job.
    """
    retry: github.GithubRetry | int = 0
    pause = None
    if waits_for_limits:
        retry = github.GithubRetry(total=5, connect=1, read=0, status_forcelist=[429], allowed_methods=None)
        pause = SECONDS_BETWEEN_WRITES
    return github.Github(
        auth=github.Auth.Token(token) if token else None,
        base_url=api_url(),
        timeout=timeout,
        user_agent=f"wheelyard/{__version__}",
        per_page=_PAGE_SIZE,
        retry=retry,
        seconds_between_requests=None,
        seconds_between_writes=pause,
    )
