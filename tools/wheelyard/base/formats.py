"""Reads and writes the JSON files that users keep. Each has a `format` number, which is checked first."""

from __future__ import annotations

import codecs
from typing import TypeVar

import msgspec

from wheelyard.base.errors import UsageError

_Document = TypeVar("_Document")


class Damaged(ValueError):
    """The content is not such a document. The caller knows what that means for the user, and the remedy."""


class _Header(msgspec.Struct):
    format: int


def refuse_newer(found: int, supported: int, source: object) -> None:
    if found > supported:
        raise UsageError(f"{source} has format {found}, which a newer wheelyard wrote", "Upgrade wheelyard.")


def decode_versioned(content: bytes, kind: type[_Document], supported: int, source: object) -> _Document:
    """Decode a document whose format is at most `supported`. `source` names it in messages."""
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        refuse_newer(msgspec.json.decode(content, type=_Header).format, supported, source)
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(str(error)) from error


def encode_json(document: object) -> bytes:
    """Encode a document as indented JSON, which reads well in a diff."""
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
