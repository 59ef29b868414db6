"""A round: one pytest process, with its workers if it has any, watched from start to end."""

from __future__ import annotations

import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable

from .. import processes
from ..messages.job_spec import RoundSpec, write_round_spec
from .results import ShardResults
from .watched import WatchedProcess

RUNNER = os.path.dirname(os.path.abspath(__file__))
_POLL_SECONDS = 0.02
_WATCH_SECONDS = 0.1
_STACK_SECONDS = 1.0
_TEARDOWN_SECONDS = 1.5  # for fixtures, after an interrupt


class Round:
    def __init__(
        self, folder: str, round_spec: RoundSpec, results: ShardResults, interrupted: threading.Event
    ) -> None:
        self.watched: dict[int, WatchedProcess] = {}
        self._folder = folder
        self._round_spec = round_spec
        self._results = results
        self._interrupted = interrupted
        self._exits: dict[int, int] = {}
        self._lost_workers: set[int] = set()
        self._pid = 0

    @property
    def main(self) -> WatchedProcess | None:
        return self.watched.get(self._pid)

    @property
    def exit_code(self) -> int:
        return self._exits[self._pid]

    def run(self, python: str, environment: dict[str, str]) -> None:
        os.mkdir(self._folder)
        write_round_spec(self._folder, self._round_spec)
        command = [python, RUNNER, "pytest", self._folder]
        process = subprocess.Popen(command, env=environment, start_new_session=True)
        self._pid = process.pid
        try:
            while not self._wait(_WATCH_SECONDS, self._interrupted.is_set):
                self._read()
                self._notice_lost_workers()
                if timeout := self._round_spec["job"].timeout:
                    self._enforce_timeout(timeout)
        finally:
            if self._pid not in self._exits:
                self._interrupt()
            process.returncode = self.exit_code
        self._read()
        for pid, each in self.watched.items():
            each.exit_code = self._exits.get(pid, self.main.worker_exits.get(pid) if self.main else None)
        if self._interrupted.is_set() or not all(each.ended_well for each in self.watched.values()):
            self._kill_all()

    def _wait(self, seconds: float, enough: Callable[[], bool] = lambda: False) -> bool:
        """Return whether pytest ended, or `enough` came true, in that time."""
        deadline = time.monotonic() + seconds
        while not (self._reap() or enough()):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _reap(self) -> bool:
        """Reap every child that has ended, including adopted ones. Return whether pytest has ended."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._exits[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            pass
        return self._pid in self._exits

    def _read(self) -> None:
        for name in os.listdir(self._folder):
            pid, _, suffix = name.partition(".")
            if suffix == "events" and int(pid) not in self.watched:
                self.watched[int(pid)] = WatchedProcess(self._folder, int(pid), self._results)
        for each in self.watched.values():
            each.read()
        self._results.flush()

    def _notice_lost_workers(self) -> None:
        """Kill what a dead worker left behind.

        A child that a dead worker forked holds its pipe open, and the controller would wait for ever.
        """
        busy = [each for each in self.watched.values() if each.pid != self._pid and not each.dismissed]
        for pid in {each.pid for each in busy} - self._lost_workers:
            if not processes.is_alive(pid):
                self._lost_workers.add(pid)
                processes.send(-pid, signal.SIGKILL)
        if self._lost_workers and all(each.pid in self._lost_workers for each in busy):
            self._kill_orphans()

    def _enforce_timeout(self, timeout: float) -> None:
        for each in self.watched.values():
            if each.timed_out or each.pid in self._lost_workers:
                continue
            each.read()  # stopping another process may have taken a while
            if limit := each.overdue(timeout, is_worker=each.pid != self._pid):
                each.time_out(limit)
                processes.kill_family(each.pid, _STACK_SECONDS)

    def _interrupt(self) -> None:
        for pid in {self._pid, *self.watched} - self._lost_workers:
            processes.send(-pid, signal.SIGINT)
        self._wait(_TEARDOWN_SECONDS)
        self._kill_all()
        self._wait(math.inf)

    def _kill_orphans(self) -> None:
        living = {self._pid, *processes.descendants(self._pid)}
        for pid in set(processes.descendants(os.getpid())) - living:
            processes.send(pid, signal.SIGKILL)

    def _kill_all(self) -> None:
        for pid in {self._pid, *self.watched}:
            processes.send(-pid, signal.SIGKILL)
        deadline = time.monotonic() + _STACK_SECONDS
        while (left := processes.descendants(os.getpid())) and time.monotonic() < deadline:
            for pid in left:
                processes.send(pid, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        self._reap()
