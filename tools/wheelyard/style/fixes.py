"""A file's canonical form: what it becomes once no tool would change it further."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.base.files import partial_path, replacing
from wheelyard.style.batches import breakage_of
from wheelyard.style.processes import Output, ToolBroke, ToolRunner
from wheelyard.style.results import Breakage, Fix, StyleFinding
from wheelyard.style.tools import Tool

MAX_ROUNDS = 8
_POSITION = re.compile(r":\s?(\d+):(\d+):?[ \t]*(.*)")


@dataclass
class Rewrite:
    fix: Fix | None = None
    passed: list[str] = field(default_factory=list)  # names of formatters
    findings: list[StyleFinding] = field(default_factory=list)
    breakages: dict[str, Breakage] = field(default_factory=dict)


class Rewriter:
    """Takes one file through its tools' `format` commands, in memory."""

    def __init__(self, path: str, original: bytes, processes: ToolRunner) -> None:
        self._path = path
        # The name only chooses the language and the config, and some tools refuse one that is not UTF-8.
        folder, name = os.path.split(f"./{path}")
        self._argument = f"{folder}/{name.encode(errors='replace').decode()}"
        self._original = original
        self._processes = processes
        self._outputs: dict[tuple[str, bytes], bytes | None] = {}
        self._result = Rewrite()

    def rewrite(self, suspecting: Sequence[Tool], tools: Sequence[Tool]) -> Rewrite:
        """Run the fixers on one file.

        `suspecting` are the tools that did not pass the file. The others may act on their fixes.
        """
        for tool in suspecting:
            formatted = self._format(tool, self._original)
            if formatted is None or tool.check:
                continue
            if formatted == self._original:
                self._result.passed.append(tool.name)
            else:
                self._report(tool, *_first_difference(self._original, formatted), "is not formatted")
        content = self._original
        for _ in range(MAX_ROUNDS):
            restless = []
            for tool in tools:
                if content != self._original or tool in suspecting:
                    formatted = self._format(tool, content)
                    if formatted is not None and formatted != content:
                        content = formatted
                        restless.append(tool)
            if not restless:
                if content != self._original and not self._result.breakages:
                    self._result.fix = Fix(self._path, self._original, content)
                return self._result
        names = " and ".join(tool.name for tool in restless)
        self._report(restless[0], 1, 1, f"cannot be fixed: {names} still changed it in round {MAX_ROUNDS}")
        return self._result

    def _report(self, tool: Tool, line: int, column: int, message: str) -> None:
        self._result.findings.append(StyleFinding(self._path, line, column, tool.name, message))

    def _format(self, tool: Tool, content: bytes) -> bytes | None:
        if (tool.name, content) not in self._outputs:
            command = [word.replace("{file}", self._argument) for word in tool.format]
            try:
                formatted = self._accept(tool, content, self._processes.run(tool, command, content))
            except ToolBroke as error:
                self._result.breakages[tool.name] = breakage_of(error, [self._path])
                formatted = None
            self._outputs[tool.name, content] = formatted
        return self._outputs[tool.name, content]

    def _accept(self, tool: Tool, content: bytes, output: Output) -> bytes | None:
        if output.code == 0:
            # A linter's fix may delete a file's only line. From a formatter, silence means a wrong command.
            if content.strip() and not output.stdout and not (tool.check and tool.source):
                raise ToolBroke("printed nothing", "A `format` command must print the corrected file.")
            return output.stdout
        complaint = output._replace(stdout=b"")
        if output.code > 0 and content == self._original and (error := self._syntax_error(complaint.text)):
            self._report(tool, *error)
            return None
        raise ToolBroke(complaint.explain())

    def _syntax_error(self, text: str) -> tuple[int, int, str] | None:
        """Return the place in this file, not in a config file, that a formatter complains about."""
        names = "|".join([re.escape(self._path), "^-", "<stdin>"])
        found = re.search(f"(?:{names}){_POSITION.pattern}", text, re.MULTILINE)
        if not found:
            return None
        message = found[3] or text[: found.start()].strip().splitlines()[-2:][0].strip()
        return int(found[1]), int(found[2]), f"cannot be parsed: {message}"


def _first_difference(before: bytes, after: bytes) -> tuple[int, int]:
    pairs = enumerate(zip(before, after, strict=False))
    same = before[: next((index for index, (old, new) in pairs if old != new), len(after))]
    return same.count(b"\n") + 1, len(same.rpartition(b"\n")[2].decode(errors="replace")) + 1


def apply(root: Path, fix: Fix) -> bool:
    """Replace the file whole, keeping its mode and owner. False if it was edited in the meantime."""
    path = root / fix.path
    status = path.stat()
    if path.read_bytes() != fix.before:
        return False
    # The file's own name may be too long to add to.
    with replacing(path, partial_path(path.with_name("style"))) as partial:
        partial.write_bytes(fix.after)
        if os.geteuid() == 0:
            os.chown(partial, status.st_uid, status.st_gid)
        shutil.copymode(path, partial)
    return True


def unified_diff(fix: Fix) -> bytes:
    """Return a patch that `git apply` takes."""
    import difflib

    before, after = (re.findall(rb"[^\n]*\n|[^\n]+", content) for content in (fix.before, fix.after))
    old_name, new_name = (_patch_name(f"{side}/{fix.path}") for side in "ab")
    lines = difflib.diff_bytes(difflib.unified_diff, before, after, old_name, new_name)
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _patch_name(name: str) -> bytes:
    raw = os.fsencode(name)
    if name.isprintable() and not re.search(r'["\\]', name):
        return raw + (b"\t" if " " in name else b"")
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], raw)
