"""A result as lines for a terminal, and as annotations for GitHub."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from wheelyard.base.text import count, escape_controls
from wheelyard.github import actions
from wheelyard.style.results import StyleFinding, StyleResult, ToolResult


def shown_path(root: Path, path: str) -> str:
    return escape_controls(os.path.relpath(root / path))


def finding_line(root: Path, finding: StyleFinding) -> str:
    place = f"{shown_path(root, finding.path)}:{finding.line}:{finding.column}"
    return f"{place}: {escape_controls(finding.message)} [{finding.tool}]"


def breakage_lines(root: Path, tool: ToolResult) -> Iterator[str]:
    by_message: dict[str, list[str]] = defaultdict(list)
    for breakage in tool.breakages:
        by_message[breakage.message] += breakage.paths
    for message, paths in by_message.items():
        more = f" and {count(len(paths) - 1, 'other file')}" if len(paths) > 1 else ""
        first, *rest = map(escape_controls, message.split("\n"))
        yield f"{shown_path(root, min(paths))}:1:1: {tool.name} failed on this file{more}: {first}"
        yield from rest


def annotation_lines(result: StyleResult, prefix: str) -> Iterator[str]:
    for finding in result.findings:
        file = prefix + finding.path
        yield actions.annotation(
            "error", finding.message, file=file, line=finding.line, col=finding.column, title=finding.tool
        )
    for tool in result.tools:
        for message in dict.fromkeys(breakage.message for breakage in tool.breakages):
            yield actions.annotation("error", message, title=f"{tool.name} failed")


def tool_lines(result: StyleResult) -> Iterator[str]:
    width = max((len(tool.name) for tool in result.tools), default=0)
    for tool in result.tools:
        notes = []
        if tool.cached:
            notes.append(f"{tool.cached} cached")
        if tool.ignored:
            notes.append(f"{tool.ignored} more ignored by its config")
        if tool.unconfigured:
            notes.append(f"{tool.unconfigured} more have no settings for it")
        amount = count(tool.read, "file")
        if notes:
            amount += f" ({', '.join(notes)})"
        if tool.breakages:
            verdict = ": FAILED"
        elif tool.findings:
            verdict = f": {count(len(set(tool.findings)), 'finding')}"
        else:
            verdict = ": ok" if tool.read else ""
        yield f"  {tool.name:<{width}}  {amount}{verdict}"


def closing_line(result: StyleResult) -> str:
    parts = []
    if result.fixed:
        parts.append(f"fixed {count(len(result.fixed), 'file')}")
    if findings := result.findings:
        parts.append(count(len(findings), "finding"))
    if broken := [tool.name for tool in result.tools if tool.breakages]:
        parts.append(f"no verdict from {', '.join(broken)}")
    if result.suggested:
        parts.append(f"--fix would change {count(len(result.suggested), 'file')}")
    if not parts and not any(tool.read for tool in result.tools):
        if any(tool.unconfigured for tool in result.tools):
            return (
                "Nothing was checked: no tool has settings for these files. "
                "Add a config file such as ruff.toml, or set `style.only-configured = false`."
            )
        return "Nothing was checked: no tool that is switched on reads any of these files."
    verdict = "failed" if findings or broken else "passed"
    if not parts:
        return f"Style {verdict}."
    return f"Style {verdict}: {'; '.join(parts)}."
