"""What a run found, as data."""

from __future__ import annotations

import msgspec


class StyleFinding(msgspec.Struct, frozen=True, order=True):
    path: str
    line: int
    column: int
    tool: str
    message: str


class Breakage(msgspec.Struct, frozen=True):
    """A tool gave no verdict: it is missing, or it crashed."""

    message: str
    paths: tuple[str, ...] = ()
    environmental: bool = False


class ToolResult(msgspec.Struct):
    name: str
    read: int = 0  # by this run, or by an earlier one if `cached` counts it
    cached: int = 0
    ignored: int = 0  # by the tool's own config
    unconfigured: int = 0  # left unread, since the project has no settings for the tool there
    findings: list[StyleFinding] = []
    breakages: list[Breakage] = []


class Fix(msgspec.Struct, frozen=True):
    path: str
    before: bytes
    after: bytes


class StyleResult(msgspec.Struct):
    tools: list[ToolResult]
    suggested: list[Fix]
    fixed: list[str] = []

    @property
    def findings(self) -> list[StyleFinding]:
        return sorted({finding for tool in self.tools for finding in tool.findings})

    @property
    def breakages(self) -> list[Breakage]:
        return [breakage for tool in self.tools for breakage in tool.breakages]
