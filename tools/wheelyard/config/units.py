"""Sizes as people write and read them."""

from __future__ import annotations

import re
from decimal import Decimal

_FACTORS = {"": 1, "b": 1} | {
    f"{prefix}{infix}b": base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for infix, base in (("", 1000), ("i", 1024))
}


def parse_size(text: str) -> int:
    """Return the number of bytes in a size such as `20MB`. Raises ValueError with a message for the user."""
    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?)\s*([a-z]*)", text.strip().lower())
    if not found or found[2] not in _FACTORS:
        raise ValueError(f"`{text}` is not a size; write it like `100MB` (10^6 bytes) or `1.5GiB` (2^30)")
    return int(Decimal(found[1]) * _FACTORS[found[2]])


def format_size(size: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"
