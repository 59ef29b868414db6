"""Reads the TAP that bats writes, as it comes."""

from __future__ import annotations

import os
import re
import select
from dataclasses import dataclass, field

_RESULT = re.compile(
    r"(?P<status>ok|not ok) (?P<number>\d+) (?P<title>.*?)(?P<skip> # skip(?: (?P<why>.*))?)?$"
)
_SETUP = ("setup_file failed", "setup_suite", "bats-gather-tests")
_TEARDOWN = ("teardown_file failed", "teardown_suite")
# A failure's output follows its line at once. What comes later than this is still kept, with the next result.
_DIAGNOSTICS_SECONDS = 1.0


@dataclass
class TapResult:
    ok: bool
    title: str
    skip: str | None = None
    output: list[str] = field(default_factory=list)


class TapStream:
    def __init__(self, descriptor: int, expected: int) -> None:
        self._descriptor = descriptor
        self._expected = expected
        self._buffer = b""
        self._ended = False
        self._results: dict[int, TapResult] = {}
        self._setup_failure: TapResult | None = None
        self._unexpected: list[TapResult] = []
        self._open: TapResult | None = None  # the failure whose output is arriving
        self._loose: list[str] = []

    @property
    def preamble(self) -> str:
        return "\n".join(self._loose)

    def result(self, number: int) -> TapResult:
        while number not in self._results and not self._ended:
            self._read()
        found = self._results.get(number) or self._setup_failure
        while found and self._open is found and not self._ended:
            if select.select([self._descriptor], [], [], _DIAGNOSTICS_SECONDS)[0]:
                self._read()
            else:
                self._open = None
        return found or TapResult(False, "bats ended without running it", output=self._loose)

    def failures(self) -> dict[int, TapResult]:
        return {number: result for number, result in self._results.items() if not result.ok}

    def finish(self) -> str:
        """Read to the end, and describe what went wrong there that belongs to no test."""
        while not self._ended:
            self._read()
        return "\n".join(line for each in self._unexpected for line in (each.title, *each.output))

    def _read(self) -> None:
        chunk = os.read(self._descriptor, 1 << 16)
        self._ended = not chunk
        *lines, self._buffer = (self._buffer + (chunk or b"\n")).split(b"\n")
        for line in filter(None, lines):
            self._take(line.decode(errors="replace"))

    def _take(self, line: str) -> None:
        found = _RESULT.match(line)
        if not found:
            if not re.fullmatch(r"1\.\.\d+", line):
                (self._open.output if self._open else self._loose).append(line.removeprefix("# "))
            return
        number, ok = int(found["number"]), found["status"] == "ok"
        skip = (found["why"] or "") if found["skip"] else None
        result = TapResult(ok, found["title"] if ok else f"not ok: {found['title']}", skip, self._loose)
        self._loose = []
        self._open = None if ok else result
        if not ok and found["title"] in _SETUP:
            self._setup_failure = result
        elif (not ok and found["title"] in _TEARDOWN) or number > self._expected:
            self._unexpected.append(result)
        elif not ok or number not in self._results:  # a test can write `ok` itself, but cannot undo a failure
            self._results[number] = result
