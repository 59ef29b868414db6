"""The link destinations in a Markdown file, as GitHub would render it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from wheelyard.style.cache import Link

_PARSER = MarkdownIt("commonmark").enable("table")
# GitHub's footnotes, which CommonMark would take for link definitions.
_FOOTNOTE = re.compile(r"^( {0,3})\[\^([^\]\n]+)\]:", re.MULTILINE)


class _HtmlLinks(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [value for name, value in attrs if name in ("href", "src") and value]


def _destinations(token: Token) -> Iterator[str]:
    if token.type in ("link_open", "image"):
        yield str(token.attrs.get("href") or token.attrs.get("src") or "")
    elif token.type in ("html_block", "html_inline") and re.search("href|src", token.content, re.IGNORECASE):
        parser = _HtmlLinks()
        parser.feed(token.content.replace("<![", ""))
        yield from parser.found
    for child in token.children or ():
        yield from _destinations(child)


def _locate(lines: list[str], block: list[int], destination: str) -> tuple[int, int]:
    """Return the line and column of a link.

    The parser knows only the block, so look for the text in it.
    """
    for number in range(block[0], min(block[1], len(lines))):
        for spelling in (destination, unquote(destination)):
            if found := re.search(rf"""(?<=[(<"'=]){re.escape(spelling)}""", lines[number]):
                return number + 1, found.start() + 1
    return block[0] + 1, 1


def find_links(content: bytes) -> list[Link]:
    text = _FOOTNOTE.sub(r"\1(^\2):", content.decode("utf-8-sig", errors="replace"))
    lines = re.split(r"\r\n?|\n", text)
    links, block = [], [0, 1]
    for token in _PARSER.parse(text):
        block = token.map or block
        links += [(*_locate(lines, block, destination), destination) for destination in _destinations(token)]
    return links
