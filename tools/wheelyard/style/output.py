"""A result as lines for a terminal, and as annotations for GitHub."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from wheelyard.style.job import count
from wheelyard.style.results import Finding, StyleResult, ToolResult
from wheelyard.style.terminal import visible


def shown_path(root: Path, path: str) -> str:
    return visible(os.path.relpath(root / path))


def finding_line(root: Path, finding: Finding) -> str:
    place = f"{shown_path(root, finding.path)}:{finding.line}:{finding.column}"
    return f"{place}: {visible(finding.message)} [{finding.tool}]"


def breakage_lines(root: Path, tool: ToolResult) -> Iterator[str]:
    by_message: dict[str, list[str]] = defaultdict(list)
    for breakage in tool.breakages:
        by_message[breakage.message] += breakage.paths
    for message, paths in by_message.items():
        more = f" and {count(len(paths) - 1, 'other file')}" if len(paths) > 1 else ""
        first, *rest = map(visible, message.split("\n"))
        yield f"{shown_path(root, min(paths))}:1:1: {tool.name} failed on this file{more}: {first}"
        yield from rest


def _escape_message(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_message(text).replace(":", "%3A").replace(",", "%2C")


def annotation_lines(result: StyleResult, prefix: str) -> Iterator[str]:
    for finding in result.findings:
        place = f"file={_escape_property(prefix + finding.path)},line={finding.line},col={finding.column}"
        yield f"::error {place},title={_escape_property(finding.tool)}::{_escape_message(finding.message)}"
    for tool in result.tools:
        for message in dict.fromkeys(breakage.message for breakage in tool.breakages):
            yield f"::error title={_escape_property(tool.name)} failed::{_escape_message(message)}"


def tool_lines(result: StyleResult) -> Iterator[str]:
    width = max((len(tool.name) for tool in result.tools), default=0)
    for tool in result.tools:
        notes = [f"{tool.cached} cached"] * bool(tool.cached)
        notes += [f"{tool.ignored} more ignored by its config"] * bool(tool.ignored)
        amount = count(tool.read, "file") + (f" ({', '.join(notes)})" if notes else "")
        if tool.breakages:
            verdict = ": FAILED"
        elif tool.findings:
            verdict = f": {count(len(set(tool.findings)), 'finding')}"
        else:
            verdict = ": ok" if tool.read else ""
        yield f"  {tool.name:<{width}}  {amount}{verdict}"


def closing_line(result: StyleResult) -> str:
    parts = [f"fixed {count(len(result.fixed), 'file')}"] * bool(result.fixed)
    if findings := result.findings:
        parts.append(count(len(findings), "finding"))
    if broken := [tool.name for tool in result.tools if tool.breakages]:
        parts.append(f"no verdict from {', '.join(broken)}")
    if result.suggested:
        parts.append(f"--fix would change {count(len(result.suggested), 'file')}")
    verdict = "failed" if findings or broken else "passed"
    return f"Style {verdict}{': ' if parts else ''}{'; '.join(parts)}."
