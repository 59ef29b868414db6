"""Plain columns, which read the same on a terminal and in a CI log."""

from __future__ import annotations

import re
from collections.abc import Sequence


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], widest: int = 200) -> None:
    """A cell longer than `widest` pushes its own row along, and does not widen the column."""
    lines = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [
        max(len(cell) * (len(cell) <= widest) for cell in column) for column in zip(*lines, strict=True)
    ]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
