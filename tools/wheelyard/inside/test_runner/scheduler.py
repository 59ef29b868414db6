"""Hands tests to xdist's workers by name, where xdist's own schedulers need identical collections.

A worker takes a whole file, and when none is left, half of what another worker has not yet been sent.
"""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .journal import Journal, shortened
from .planner import TIED, function_of

Test = tuple[str, str]  # file and key
Unit = list[Test]
_LEADER = "gw0"  # whose collection is the shard's
_QUICK_SECONDS = 0.02
_LONGEST_BATCH = 64


@dataclass
class _Worker:
    node: Any
    rows: list[list[Any]] | None = None  # file, key, unit and xdist group of each of its items
    indices: dict[Test, int] = field(default_factory=dict)
    reserved: deque[Unit] = field(default_factory=deque)  # no other worker can run these
    claimed: deque[Unit] = field(default_factory=deque)
    in_flight: int = 0
    batch: int = 1


def _unit_name(row: Sequence[Any], mode: str) -> tuple[str, str]:
    file, key, unit, group = row
    if unit == TIED:
        return "", TIED
    if mode == "loadgroup" and group:
        return "", group
    if mode == "loadscope" and unit:
        return file, unit if function_of(key).count("::") > 1 else ""  # a class, or the module
    return file, "" if mode == "loadfile" else unit


def _function(test: Test) -> Test:
    return test[0], function_of(test[1])


class Scheduler:
    """Implements xdist's `Scheduling`."""

    def __init__(self, folder: str, workers: int, mode: str, journal: Journal) -> None:
        self.numnodes = workers
        self._folder = folder
        self._mode = mode
        self._journal = journal
        self._workers: dict[Any, _Worker] = {}
        self._files: deque[deque[Unit]] = deque()
        self._collections = 0
        self._given_up = False

    @property
    def nodes(self) -> list[Any]:
        return list(self._workers)

    @property
    def collection_is_completed(self) -> bool:
        return self._collections >= self.numnodes

    @property
    def _unsent(self) -> bool:
        return bool(self._files) or any(each.claimed or each.reserved for each in self._workers.values())

    @property
    def tests_finished(self) -> bool:
        return self._given_up or (self.collection_is_completed and not self._unsent)

    @property
    def has_pending(self) -> bool:
        return self._unsent or any(each.in_flight for each in self._workers.values())

    def add_node(self, node: Any) -> None:
        self._workers[node] = _Worker(node)

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        worker = self._workers[node]
        try:
            with open(f"{self._folder}/{node.gateway.id}.collection", encoding="utf-8") as stream:
                worker.rows = json.load(stream)
        except FileNotFoundError:  # its collection was cut short, and it says why itself
            self._given_up = True
            return
        worker.indices = {(row[0], row[1]): index for index, row in enumerate(worker.rows or ())}
        if len(worker.indices) != len(collection):
            self._journal.write("problem", "a plugin changed the tests after collection had finished")
            self._given_up = True
        self._collections += 1

    def remove_node(self, node: Any) -> None:
        """Forget a worker that died. The supervisor blames a test, and runs the rest in the next round."""
        worker = self._workers.pop(node)
        self._given_up |= bool(worker.in_flight or worker.claimed or worker.reserved or worker.rows is None)

    def schedule(self) -> None:
        if self._given_up or len(self._workers) < self.numnodes:
            return
        leader = next(each for each in self._workers.values() if each.node.gateway.id == _LEADER)
        unstable = self._unstable_functions(leader)
        units: dict[tuple[str, str], Unit] = {}
        for row in leader.rows or ():
            units.setdefault(_unit_name(row, self._mode), []).append((row[0], row[1]))
        files: dict[str, deque[Unit]] = {}
        for (file, _), unit in units.items():
            if unstable and any(_function(test) in unstable for test in unit):
                leader.reserved.append(unit)
            else:
                files.setdefault(file, deque()).append(unit)
        self._files = deque(sorted(files.values(), key=lambda each: -sum(map(len, each))))
        for least in (1, 2):
            for worker in self._workers.values():
                self._top_up(worker, least)

    def _unstable_functions(self, leader: _Worker) -> set[Test]:
        """Return the functions whose test ids differ between workers.

        One worker runs them all, so that it cannot matter.
        """
        unstable: set[Test] = set()
        counts = Counter(map(_function, leader.indices))
        for worker in self._workers.values():
            if differing := worker.indices.keys() ^ leader.indices.keys():
                unstable.update(map(_function, differing))
                self._complain(Counter(map(_function, worker.indices)) - counts)
        return unstable

    def _complain(self, surplus: Iterable[Test]) -> None:
        if names := ", ".join(sorted(name for _, name in surplus)):
            self._journal.write("problem", shortened(f"only some workers collected all of: {names}", 2000))

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        worker = self._workers[node]
        worker.in_flight -= 1
        worker.batch = min(worker.batch * 2, _LONGEST_BATCH) if duration < _QUICK_SECONDS else 1
        if worker.in_flight < 2:  # a worker starts a test only when it knows the next
            self._top_up(worker, worker.batch + 1)

    def _top_up(self, worker: _Worker, least: int) -> None:
        if worker.node.shutting_down or self._given_up:
            return
        indices: list[int] = []
        while worker.in_flight + len(indices) < least and (unit := self._next_unit(worker)):
            indices += (worker.indices[test] for test in unit)
            if len(worker.claimed) < least:  # leave the end of a file for idle workers
                least = min(least, 2)
        if indices:
            worker.in_flight += len(indices)
            worker.node.send_runtest_some(indices)
        if worker.in_flight < least:
            worker.node.shutdown()

    def _next_unit(self, worker: _Worker) -> Unit | None:
        if worker.reserved:
            return worker.reserved.popleft()
        if not worker.claimed and self._files:
            worker.claimed = self._files.popleft()
        if not worker.claimed:
            richest = max(self._workers.values(), key=lambda each: len(each.claimed)).claimed
            worker.claimed.extendleft(richest.pop() for _ in range((len(richest) + 1) // 2))
        return worker.claimed.popleft() if worker.claimed else None

    def mark_test_pending(self, item: str) -> None:
        raise NotImplementedError("tests are retried by the supervisor")

    def remove_pending_tests_from_node(self, node: Any, indices: Sequence[int]) -> None:
        raise NotImplementedError("no test is taken back from a worker")
