"""One job count for the whole run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class Slots:
    def __init__(self, count: int) -> None:
        self.count = count
        self._free = count
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, wanted: int = 1) -> Iterator[int]:
        """Wait for one slot, then take as many of `wanted` as are free, so that no core waits for another."""
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0)
            granted = min(max(wanted, 1), self._free)
            self._free -= granted
        try:
            yield granted
        finally:
            with self._changed:
                self._free += granted
                self._changed.notify_all()
