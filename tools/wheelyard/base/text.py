"""Keeps other people's text, such as file names, test output and issue titles, plain text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

# Control characters, the marks that break or reorder a line on screen, and what XML forbids.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_MOST_NAMES = 10


def _python_escape(character: str) -> str:
    return ascii(character)[1:-1]


def escape_controls(text: str, *, keep: str = "", spell: Callable[[str], str] = _python_escape) -> str:
    """Spell out each control character, so that the text cannot steer a terminal or forge a line.

    Those in `keep` stay as they are, as line breaks should in a block of output.
    """

    def replace(found: re.Match[str]) -> str:
        character = found[0]
        if character in keep:
            return character
        return spell(character)

    return _CONTROLS.sub(replace, text)


def plain_log(text: str) -> str:
    """Return a program's output without its colours, and with Unix line ends."""
    return _COLOURS.sub("", text).replace("\r\n", "\n")


def valid_unicode(text: str) -> str:
    """Return the text with its invalid bytes escaped.

    A file name that is not UTF-8 could not be stored as JSON.
    """
    return text.encode(errors="backslashreplace").decode()


def abridged(names: Iterable[str], most: int = _MOST_NAMES) -> str:
    """Join the first few names, as in `a, b, c and 4 more`."""
    every = list(names)
    text = ", ".join(every[:most])
    if len(every) > most:
        text += f" and {len(every) - most} more"
    return text


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 file` or `2 files`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def split_commas(texts: Iterable[str]) -> list[str]:
    """Return the items of comma-separated lists, as a repeatable flag collects them."""
    items = (item.strip() for text in texts for item in text.split(","))
    return [item for item in items if item]
