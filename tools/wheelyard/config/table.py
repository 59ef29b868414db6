"""The base of every table of settings.

A field is declared once, as `Annotated[type, doc("...")] = default`; validation, the reference page and the
JSON schema all come from that. A `__post_init__` may raise ValueError for what a type cannot say.
"""

from __future__ import annotations

from typing import Any

import msgspec


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    pass


def doc(description: str, **constraints: Any) -> msgspec.Meta:
    return msgspec.Meta(description=description, **constraints)
