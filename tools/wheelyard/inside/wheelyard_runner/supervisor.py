"""Runs pytest as many times as it takes for every test of the shard to have one result."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator

from . import processes
from .ledger import Key, Ledger
from .orders import COVERAGE_FILE, JOB_FILE, RESULTS_FILE, JobFields, Orders, nodeid_of
from .rounds import RUNNER, Round
from .watched import WatchedProcess

# Each retry costs a process, and so many failures are not bad luck.
MOST_FAILURES_TO_RETRY = 100
_NO_TESTS = 5  # pytest's exit code, which for a shard is no failure


def _say(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _show(title: str, details: str) -> None:
    """In the form of pytest's own failures."""
    _say("\n" + f" {title} ".center(79, "_") + f"\n{details}")


def _hash_seed(job: JobFields) -> str:
    """One seed for all processes, so that a set has one order in all of them."""
    chosen = os.environ.get("PYTHONHASHSEED", "")
    if chosen.isdigit():
        return chosen
    if job["shard"]["count"] > 1:  # the other shards run elsewhere, and must come to the same one
        return "1"
    return str(int.from_bytes(os.urandom(3), "big") + 1)


class Supervisor:
    def __init__(self, job: JobFields, ledger: Ledger, scratch: str, python: str) -> None:
        self.interrupted = threading.Event()
        self.reason = ""  # why no further round will be started for the tests that are owed
        self._job = job
        self._ledger = ledger
        self._scratch = scratch
        self._python = python
        self._environment = {**os.environ, "PYTHONHASHSEED": _hash_seed(job)}
        self._rounds = 0
        self._maxfail: int | None = None
        self._shown: set[Key] = set()

    def run(self) -> None:
        shard, seed = self._job["shard"], self._environment["PYTHONHASHSEED"]
        _say(f"wheelyard: shard {shard['index']}/{shard['count']}, PYTHONHASHSEED={seed}")
        room = len(self._job["devices"]) * self._job["workers_per_device"]
        if 0 < room < self._job["workers"]:
            _say(f"wheelyard: {room} workers, the most that the limit for each GPU allows")
        ledger = self._ledger
        while not self.interrupted.is_set():
            unfinished = ledger.positions is None or ledger.owed
            if unfinished and not self.reason and not self._too_many_failures():
                self._advance()
            elif key := self._next_retry():
                self._retry(key)
            else:
                break
        if self.interrupted.is_set():
            self.reason = "the run was interrupted"
        elif self._too_many_failures():
            self.reason = self.reason or f"pytest's --maxfail={self._maxfail} was reached"

    def _too_many_failures(self) -> bool:
        return bool(self._maxfail and self._ledger.failed >= self._maxfail)

    def _advance(self) -> None:
        ledger = self._ledger
        before = (len(ledger.done), len(ledger.broken))
        if self._rounds:
            _say("wheelyard: going on in a new process")
        orderly = self._round(None if ledger.positions is None else ledger.owed)
        if self.reason or self._too_many_failures():
            return
        if orderly:
            self.reason = "pytest ended without running it"
        elif before == (len(ledger.done), len(ledger.broken)):
            self.reason = "pytest died before it got this far"

    def _next_retry(self) -> Key | None:
        failures = self._ledger.failures
        if len(failures) > MOST_FAILURES_TO_RETRY:
            return None
        # Alone, a test that others depend on could pass, and leave them skipped.
        loose = (key for key in failures if key not in self._ledger.tied)
        return next((key for key in loose if failures[key].attempts <= self._job["retries"]), None)

    def _retry(self, key: Key) -> None:
        _say(f"wheelyard: retrying {nodeid_of(key[1])} in a new process")
        self._ledger.count_attempt(key)
        self._ledger.retrying = True
        self._round([key])
        self._ledger.retrying = False

    def _round(self, wanted: list[Key] | None) -> bool:
        """Whether every process ended in good order."""
        ledger = self._ledger
        self._rounds += 1
        orders = Orders(
            job=self._job if wanted is None else {**self._job, "timings": {}},
            supervisor=os.getpid(),
            coverage_data=f"{self._scratch}/coverage",
            broken=[list(key) for key in ledger.broken],
            wanted=None if wanted is None else ledger.by_file(wanted),
            retry=ledger.retrying,
            maxfail=max(self._maxfail - len(ledger.failures), 1) if self._maxfail else None,
        )
        this = Round(f"{self._scratch}/{self._rounds}", orders, ledger, self.interrupted)
        this.run(self._python, self._environment)
        if self.interrupted.is_set():
            return False
        if this.main is None:
            ledger.problem(f"{self._python} {processes.describe_exit(this.exit_code)}", kind="environment")
            return False
        if self._rounds == 1:
            self._maxfail = this.main.maxfail
        return self._settle(this.main, list(this.watched.values()))

    def _settle(self, main: WatchedProcess, watched: list[WatchedProcess]) -> bool:
        ledger = self._ledger
        if renamed := {old: new for each in watched for old, new in each.renamed.items()}:
            changes = ", ".join(f"{old} became {new}" for old, new in list(renamed.items())[:10])
            ledger.problem(f"test ids differ from one process to the next; give them fixed `ids=`: {changes}")
        if main.refused:
            self.reason = "pytest could not start"
            return True
        if main.returned is None:  # pytest never printed its own account of these
            self._show_failures()
        casualties = [each for each in watched if not each.ended_well]
        if main in casualties and main.role == "controller" and main.state != "finishing":
            casualties = [main]  # its workers died with it
        for title, details in dict(each.blame() for each in casualties).items():
            _show(title, details)
        self._shown.update(ledger.failures)
        if stopped := next((each.stopped for each in watched if each.stopped), ""):
            self.reason = f"the session was stopped: {stopped}"
        # Exit code 1 with no failed test is a plugin's own verdict.
        saw_failures = main.returned == 1 and any(each.tests_failed for each in watched)
        explained = casualties or saw_failures or ledger.retrying or self._too_many_failures()
        if main.returned not in (0, _NO_TESTS, None) and not explained:
            message = f"pytest exited with code {main.returned}; its output says why"
            ledger.problem(message, main.internal_error or stopped)
        return not casualties

    def _show_failures(self) -> None:
        for key, failure in self._ledger.failures.items():
            if key not in self._shown:
                _show(nodeid_of(key[1]), failure.outcome.get("details", ""))

    def export_coverage(self, results: str) -> None:
        threshold = f"{self._scratch}/threshold.json"
        request = {
            "data": f"{self._scratch}/coverage",
            "sources": self._job["coverage"],
            "threshold": threshold,
        }
        command = [self._python, RUNNER, "coverage", f"{results}/{COVERAGE_FILE}"]
        if subprocess.run(command, input=json.dumps(request), text=True, check=False).returncode:
            self._ledger.problem("coverage could not be measured; the log says why")
        elif os.path.exists(threshold):
            with open(threshold, encoding="utf-8") as stream:
                self._ledger.write("threshold", tool="wheelyard", **json.load(stream))


@contextlib.contextmanager
def _noting_signals(interrupted: threading.Event) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, lambda *_: interrupted.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def main(results: str, python: str = sys.executable) -> int:
    """Run the job that is in the folder `results`. This process must have no other children."""
    results = os.path.abspath(results)
    with open(f"{results}/{JOB_FILE}", encoding="utf-8") as stream:
        job: JobFields = json.load(stream)["job"]
    processes.adopt_orphans()
    with (
        open(f"{results}/{RESULTS_FILE}", "w", encoding="utf-8") as stream,
        tempfile.TemporaryDirectory(prefix="wheelyard-tests-", ignore_cleanup_errors=True) as scratch,
    ):
        ledger = Ledger(stream, has_device=bool(job["devices"]))
        supervisor = Supervisor(job, ledger, scratch, python)
        with _noting_signals(supervisor.interrupted):
            supervisor.run()
            interrupted = supervisor.interrupted.is_set()
            if job["coverage"] and ledger.positions is not None and not interrupted:
                supervisor.export_coverage(results)
            ledger.close(interrupted, supervisor.reason)
            ledger.flush()
    if interrupted:
        return 130
    if ledger.failed or ledger.problems or ledger.owed or ledger.positions is None:
        return 1
    return 0
