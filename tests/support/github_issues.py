"""A stateful stand-in for GitHub's issue endpoints, on loopback, with paging, limits and faults."""

import itertools
import json
import re
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

REPOSITORY = "octo/widgets"
TOKEN = "test-token"
WORKFLOW = "github-actions[bot]"
AWAITING = "stat:awaiting response"
WELCOME = "stat:contribution welcome"
_ROUTE = re.compile(
    r"/api/v3/(?:repos/octo/widgets|repositories/7)/(issues|pulls)(?:/(\d+)(?:/(\w+)(?:/([^/]+))?)?)?"
)


class VirtualClock:
    """Shared by client and server. Sleeping moves it, and takes no time."""

    def __init__(self):
        self.time = datetime.now(timezone.utc).replace(microsecond=0)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += timedelta(seconds=seconds)

    def pass_days(self, days):
        self.time += timedelta(days=days)


def user(login):
    return login and {"login": login, "id": 1, "type": "Bot" if login.endswith("[bot]") else "User"}


class Issue:
    """Every method takes `ago` in days, and events are to be added oldest first."""

    def __init__(self, clock, number, ago, author, pull, fields):
        self._clock = clock
        self.number = number
        self.timeline, self.review_comments = [], []
        self.fields = {
            "number": number,
            "title": f"Item {number}",
            "state": "open",
            "state_reason": None,
            "user": user(author),
            "labels": [],
            "assignees": [],
            "milestone": None,
            "locked": False,
            "comments": 0,
            **({"pull_request": {"merged_at": None}, "draft": False} if pull else {}),
            **fields,
        }
        self.fields["created_at"] = self._touch(ago)

    def _stamp(self, ago):
        return (self._clock.now() - timedelta(days=ago)).strftime("%Y-%m-%dT%H:%M:%SZ")

    def _touch(self, ago):
        self.fields["updated_at"] = self._stamp(ago)
        return self.fields["updated_at"]

    def _by(self, login):
        return {"user": user(login), "author_association": "MEMBER" if login == "maintainer" else "NONE"}

    def event(self, name, login, ago=0, **more):
        self.timeline.append({"event": name, "actor": user(login), "created_at": self._touch(ago), **more})
        return self

    def comment(self, login, ago=0, body="Some words."):
        self.fields["comments"] += 1
        return self.event("commented", login, ago, body=body, **self._by(login))

    def label(self, name, ago=0, login="maintainer"):
        if name.casefold() not in map(str.casefold, self.labels):
            self.fields["labels"].append({"name": name, "color": "ededed"})
            self.event("labeled", login, ago, label={"name": name, "color": "ededed"})
        return self

    def unlabel(self, name, ago=0, login="maintainer"):
        self.fields["labels"] = [each for each in self.fields["labels"] if each["name"] != name]
        return self.event("unlabeled", login, ago, label={"name": name, "color": "ededed"})

    def review(self, login, ago=0):
        entry = {"event": "reviewed", "state": "commented", "body": None, "submitted_at": self._touch(ago)}
        self.timeline.append(entry | self._by(login))
        return self

    def reply_in_thread(self, login, ago=0):
        self.review_comments.append({"body": "Done.", "created_at": self._touch(ago), **self._by(login)})
        return self

    def commit(self, name, ago=0, made_ago=None, position=None):
        self._touch(ago)
        identity = {"name": name, "email": f"{name}@example.com", "date": self._stamp(made_ago or ago)}
        sha = f"{len(self.timeline):040x}"
        entry = {"event": "committed", "sha": sha, "author": identity, "committer": identity}
        self.timeline.insert(len(self.timeline) if position is None else position, entry)
        return self

    def reopen(self, login, ago=0):
        self.fields["state"] = "open"
        return self.event("reopened", login, ago)

    @property
    def labels(self):
        return [label["name"] for label in self.fields["labels"]]

    @property
    def is_open(self):
        return self.fields["state"] == "open"

    def comments_by(self, login=WORKFLOW):
        return [e["body"] for e in self.timeline if e["event"] == "commented" and e["user"] == user(login)]


@dataclass
class Request:
    method: str
    path: str
    at: datetime


@dataclass
class Fault:
    """What happens to the next `times` requests that match. With no status, the connection drops."""

    request: str
    status: int | None = None
    message: str = ""
    headers: dict | None = None
    takes_effect: bool = False
    times: int = 1
    skip: int = 0


class FakeGitHub:
    def __init__(self):
        self.clock = VirtualClock()
        self.issues, self.requests, self.faults = {}, [], []
        self.login = WORKFLOW
        self.remaining, self.reset = 1000, self.clock.now() + timedelta(hours=1)
        self.after_request = lambda request: None
        self._numbers = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/api/v3"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def open(self, ago=400, author="reporter", pull=False, **fields):
        number = next(self._numbers)
        self.issues[number] = Issue(self.clock, number, ago, author, pull, fields)
        return self.issues[number]

    def asked(self, ago, **fields):
        """An item on which a maintainer asked a question and added the label, `ago` days ago."""
        return self.open(**fields).comment("maintainer", ago).label(AWAITING, ago)

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def answer(self, method, target, authorization, body):
        """The status, body and headers, or None to drop the connection."""
        request = Request(method, urlsplit(target).path, self.clock.now())
        self.requests.append(request)
        if self.clock.now() >= self.reset:
            self.remaining, self.reset = 1000, self.clock.now() + timedelta(hours=1)
        if authorization not in (f"token {TOKEN}", f"Bearer {TOKEN}") and (authorization or method != "GET"):
            return 401, {"message": "Bad credentials"}, {}
        if self.remaining == 0:
            return 403, {"message": "API rate limit exceeded for installation."}, {}
        self.remaining -= 1
        fault = self._fault_for(request)
        reply = self._route(method, target, body) if not fault or fault.takes_effect else None
        self.after_request(request)
        if fault:
            return fault.status and (fault.status, {"message": fault.message}, fault.headers or {})
        return reply

    def _fault_for(self, request):
        for fault in self.faults:
            if fault.times and re.search(fault.request, f"{request.method} {request.path}"):
                if fault.skip:
                    fault.skip -= 1
                    continue
                fault.times -= 1
                return fault
        return None

    def _route(self, method, target, body):
        parts = urlsplit(target)
        if parts.path == "/api/v3/user":
            if self.login == WORKFLOW:
                return 403, {"message": "Resource not accessible by integration"}, {}
            return 200, user(self.login), {}
        found = _ROUTE.fullmatch(parts.path)
        if found and not found[2]:
            return self._page([issue.fields for issue in self.issues.values() if issue.is_open], parts)
        issue = found and self.issues.get(int(found[2]))
        match issue and (method, found[1], found[3]):
            case "GET", "issues", None:
                return 200, issue.fields, {}
            case "GET", "issues", "timeline":
                return self._page(issue.timeline, parts)
            case "GET", "pulls", "comments":
                return self._page(issue.review_comments, parts)
            case "POST", "issues", "comments":
                return 201, issue.comment(self.login, body=body["body"]).timeline[-1], {}
            case "POST", "issues", "labels":
                for name in body["labels"]:
                    issue.label(name, login=self.login)
                return 200, issue.fields["labels"], {}
            case "DELETE", "issues", "labels" if unquote(found[4]) in issue.labels:
                return 200, issue.unlabel(unquote(found[4]), login=self.login).fields["labels"], {}
            case "PATCH", "issues", None:
                issue.fields |= body
                return 200, issue.event("closed", self.login).fields, {}
        return 404, {"message": "Not Found"}, {}

    def _page(self, entries, parts):
        query = dict(parse_qsl(parts.query))
        size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
        if page > 1 and query.get("after") != f"cursor{page}":
            return 422, {"message": "Pagination with the page parameter is not supported"}, {}
        path = parts.path.replace(f"/api/v3/repos/{REPOSITORY}", "/api/v3/repositories/7")

        def link(number, relation):
            parameters = urlencode(query | {"page": number, "after": f"cursor{number}"})
            return f'<{self.url.removesuffix("/api/v3")}{path}?{parameters}>; rel="{relation}"'

        links = [link(page - 1, "prev")] * (page > 1) + [link(page + 1, "next")] * (
            page * size < len(entries)
        )
        return 200, entries[(page - 1) * size : page * size], {"Link": ", ".join(links)} if links else {}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        github = self.server.github
        sent = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        reply = github.answer(
            self.command, self.path, self.headers["Authorization"], json.loads(sent or "{}")
        )
        if reply is None:
            return
        status, body, headers = reply
        content = json.dumps(body).encode()
        self.send_response_only(status)
        standard = {
            "Date": format_datetime(github.clock.now(), usegmt=True),
            "Content-Type": "application/json; charset=utf-8",
            "Content-Length": len(content),
            "X-RateLimit-Limit": 1000,
            "X-RateLimit-Remaining": github.remaining,
            "X-RateLimit-Reset": int(github.reset.timestamp()),
        }
        for name, value in (standard | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve
