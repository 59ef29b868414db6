"""Giving a tool many files at once, and working out its verdict on each.

One rule keeps a pass honest: a file passes only by being in a run that exits with 0. When a run fails, the
files that it blames are set aside and the rest run again, so a tool that stops early passes nothing unread.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.style.processes import Output, ToolBroke, ToolRunner
from wheelyard.style.results import Breakage, StyleFinding
from wheelyard.style.tools import Tool

_MAX_ARGUMENT_BYTES = 100_000
_SMALLEST_SPLIT = 16  # below this, starting the tool again costs more than a second core saves
_MAX_ISOLATED_CRASHES = 3  # past this, the fault is the tool's or its config's, not one file's
_PLAIN_NAME = re.compile(r"[\w./+ -]+")


@dataclass
class Verdicts:
    passed: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    suspects: list[str] = field(default_factory=list)  # for the tool's `format` command to look at
    findings: list[StyleFinding] = field(default_factory=list)
    breakages: list[Breakage] = field(default_factory=list)


def is_plain(path: str) -> bool:
    """Return whether tools print a path as it is.

    Tools print other names escaped, each in its own way, so those files run alone.
    """
    return bool(_PLAIN_NAME.fullmatch(path))


def split(paths: Sequence[str], workers: int) -> list[list[str]]:
    plain = [path for path in paths if is_plain(path)]
    size = sum(len(os.fsencode(path)) + 11 for path in plain)  # `./`, a NUL and a pointer
    count = max(math.ceil(size / _MAX_ARGUMENT_BYTES), min(workers, len(plain) // _SMALLEST_SPLIT))
    return [plain[start::count] for start in range(count)] + [[path] for path in paths if not is_plain(path)]


class Batch:
    def __init__(self, tool: Tool, root: Path, processes: ToolRunner) -> None:
        self._tool = tool
        self._root = root
        self._processes = processes
        self._verdicts = Verdicts()

    def judge(self, paths: list[str]) -> Verdicts:
        try:
            read = self._without_ignored(paths)
            if self._tool.check:
                self._check(read)
            else:
                self._screen(read)
        except ToolBroke as error:
            self._verdicts = Verdicts(breakages=[breakage_of(error, paths)])
        return self._verdicts

    def _run(self, command: Sequence[str], paths: Iterable[str]) -> Output:
        # With `./` in front, no name can be taken for a flag.
        return self._processes.run(self._tool, [*command, *(f"./{path}" for path in paths)])

    def _path_of(self, spelling: str) -> str:
        return spelling.removeprefix(f"{self._root}/").removeprefix("./")

    def _without_ignored(self, paths: list[str]) -> list[str]:
        tool = self._tool
        if not (command := tool.lists_read or tool.lists_ignored):
            return paths
        if tool.ignored:
            # tombi matches its exclusions against the name as it is given, so `./` would defeat them.
            text = self._processes.run(tool, [*command, *paths]).text
            ignored = set(re.findall(tool.ignored, text)).intersection(paths)
        else:
            ignored = self._listed_as_ignored(command, paths)
        self._verdicts.ignored += ignored
        return [path for path in paths if path not in ignored]

    def _listed_as_ignored(self, command: Sequence[str], paths: list[str]) -> set[str]:
        output = self._run(command, paths)
        if output.code:
            return set()  # the real run will say what is wrong
        listed = {self._path_of(line) for line in os.fsdecode(output.stdout).split("\n") if line}
        if len(paths) == 1 and listed:
            listed = set(paths)
        elif not listed.issubset(paths):
            return set()
        return set(paths) - listed if self._tool.lists_read else listed

    def _screen(self, paths: list[str]) -> None:
        # tombi, for one, takes `[a].toml` for a glob, and passes when it matches nothing.
        while paths and self._tool.screen and is_plain(paths[0]):
            output = self._run(self._tool.screen, paths)
            if output.code == 0:
                self._verdicts.passed += paths
                return
            text = output.text
            named = {path for path in paths if path in text}
            if not named:
                break
            self._verdicts.suspects += named
            paths = [path for path in paths if path not in named]
        self._verdicts.suspects += paths

    def _check(self, paths: list[str]) -> None:
        verdicts = self._verdicts
        while paths:
            output = self._run(self._tool.check, paths)
            findings = self._findings(self._tool.gave_up, output.text, paths) if self._tool.gave_up else []
            if output.code == 0 and not findings:
                verdicts.passed += paths
                return
            if output.code > 0:
                findings += self._findings(self._tool.findings, output.text, paths)
            if not findings:
                self._isolate(paths, output)
                return
            blamed = {finding.path for finding in findings}
            verdicts.findings += findings
            if self._tool.format:
                verdicts.suspects += blamed
            paths = [path for path in paths if path not in blamed]

    def _isolate(self, paths: list[str], output: Output) -> None:
        """Halve a run that failed without blaming a file, to find the file and judge the others."""
        if len(paths) == 1 or len(self._verdicts.breakages) >= _MAX_ISOLATED_CRASHES:
            self._verdicts.breakages.append(Breakage(output.explain(), tuple(paths)))
        else:
            self._check(paths[: len(paths) // 2])
            self._check(paths[len(paths) // 2 :])

    def _findings(self, pattern: str, text: str, paths: list[str]) -> list[StyleFinding]:
        odd = None if is_plain(paths[0]) else paths[0]
        if odd:
            text = text.replace(odd, "FILE")
        known, findings = set(paths), []
        for match in re.finditer(pattern, text, re.MULTILINE):
            found = match.groupdict()
            path = odd or self._path_of(found["file"])
            if path in known:
                message = f"{found['code']}: {found['message']}" if found.get("code") else found["message"]
                line, column = (max(1, int(found.get(key) or 1)) for key in ("line", "column"))
                findings.append(StyleFinding(path, line, column, self._tool.name, message.strip()))
        return findings


def breakage_of(error: ToolBroke, paths: Sequence[str]) -> Breakage:
    return Breakage(f"{error.cause}. {error.remedy}".strip(), tuple(paths))
