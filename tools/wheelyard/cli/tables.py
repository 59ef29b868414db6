"""Plain columns, which read the same on a terminal and in a CI log."""

from __future__ import annotations

from collections.abc import Sequence

from wheelyard.base.text import escape_controls


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], widest: int = 200) -> None:
    """Print a table.

    A cell longer than `widest` pushes its own row along, and does not widen the column.
    """
    lines = [titles, *([escape_controls(cell) for cell in row] for row in rows)]
    widths = [
        max((len(cell) for cell in column if len(cell) <= widest), default=0)
        for column in zip(*lines, strict=True)
    ]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
