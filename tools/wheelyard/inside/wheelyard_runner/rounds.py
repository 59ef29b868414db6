"""A round: one pytest process, with its workers if it has any, watched from start to end."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import threading
import time

from . import processes
from .ledger import Ledger
from .orders import ORDERS_FILE, Orders
from .watched import Watched

RUNNER = os.path.dirname(os.path.abspath(__file__))
_POLL_SECONDS = 0.02
_STACK_SECONDS = 1.0
_TEARDOWN_SECONDS = 1.5  # for fixtures, after an interrupt


class Round:
    def __init__(self, folder: str, orders: Orders, ledger: Ledger, interrupted: threading.Event) -> None:
        self.watched: dict[int, Watched] = {}
        self._folder = folder
        self._orders = orders
        self._ledger = ledger
        self._interrupted = interrupted
        self._exits: dict[int, int] = {}
        self._lost_workers: set[int] = set()
        self._pid = 0

    @property
    def main(self) -> Watched | None:
        return self.watched.get(self._pid)

    @property
    def exit_code(self) -> int:
        return self._exits[self._pid]

    def run(self, python: str, environment: dict[str, str]) -> None:
        os.mkdir(self._folder)
        with open(f"{self._folder}/{ORDERS_FILE}", "w", encoding="utf-8") as stream:
            stream.write(json.dumps(self._orders))
        command = [python, RUNNER, "pytest", self._folder]
        process = subprocess.Popen(command, env=environment, start_new_session=True)
        self._pid = process.pid
        try:
            while not self._reap() and not self._interrupted.is_set():
                self._read()
                self._police()
                time.sleep(_POLL_SECONDS)
        finally:
            if self._pid not in self._exits:
                self._interrupt()
            process.returncode = self.exit_code
        self._read()
        for pid, each in self.watched.items():
            each.exit_code = self._exits.get(pid, self.main.worker_exits.get(pid) if self.main else None)
        if self._interrupted.is_set() or not all(each.ended_well for each in self.watched.values()):
            self._kill_all()

    def _reap(self) -> bool:
        """Collect every child that has ended, adopted ones too. Whether pytest has."""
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
                self.watched[int(pid)] = Watched(self._folder, int(pid), self._ledger)
        for each in self.watched.values():
            each.read()
        self._ledger.flush()

    def _police(self) -> None:
        timeout = self._orders["job"]["timeout"]
        workers = [each for each in self.watched.values() if each.pid != self._pid]
        for each in workers:
            if (
                each.state != "finishing"
                and each.pid not in self._lost_workers
                and not processes.is_alive(each.pid)
            ):
                # A child that it forked holds its pipe open, and the controller would wait for ever.
                self._lost_workers.add(each.pid)
                processes.send(-each.pid, signal.SIGKILL)
        if self._lost_workers and all(w.state == "finishing" or w.pid in self._lost_workers for w in workers):
            self._kill_orphans()
        for each in list(self.watched.values()):
            if timeout and not each.timed_out and each.pid not in self._lost_workers:
                each.read()  # stopping another process may have taken a while
                if limit := each.overdue(timeout, is_worker=each.pid != self._pid):
                    self._stop_overdue(each, limit)

    def _stop_overdue(self, overdue: Watched, limit: float) -> None:
        before = overdue.stack_size
        processes.send(overdue.pid, processes.STACK_SIGNAL)
        deadline = time.monotonic() + _STACK_SECONDS
        while overdue.stack_size == before and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        time.sleep(_POLL_SECONDS)
        processes.kill_family(overdue.pid)
        overdue.time_out(limit)

    def _interrupt(self) -> None:
        for pid in {self._pid, *self.watched} - self._lost_workers:
            processes.send(-pid, signal.SIGINT)
        deadline = time.monotonic() + _TEARDOWN_SECONDS
        while not self._reap() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self._kill_all()
        while not self._reap():
            time.sleep(_POLL_SECONDS)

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
