"""Cache keys: a record of a step's inputs, which can also say how it differs from an earlier one."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from wheelyard.base.text import abridged, valid_unicode

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Key:
    step: str
    inputs: Mapping[str, Any]  # plain data; a table's own keys are named when it changes

    @functools.cached_property
    def record(self) -> bytes:
        return json.dumps({"step": self.step, "inputs": self.inputs}, sort_keys=True).encode()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.record).hexdigest()[:40]

    def changes_since(self, earlier_record: bytes) -> str:
        """Describe what changed, as in `source changed: src/a.c, src/b.c (new)`.

        The text is empty if nothing did.
        """
        earlier, now = (json.loads(record)["inputs"] for record in (earlier_record, self.record))
        changes = [
            _describe_change(name, earlier.get(name), now.get(name))
            for name in dict.fromkeys((*self.inputs, *earlier))
            if earlier.get(name) != now.get(name)
        ]
        return valid_unicode("; ".join(changes))


def _changed_names(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted({*earlier, *now}):
        if name not in earlier:
            yield f"{name} (new)"
        elif name not in now:
            yield f"{name} (gone)"
        elif earlier[name] != now[name]:
            yield name


def _describe_change(name: str, earlier: object, now: object) -> str:
    if not (isinstance(earlier, dict) and isinstance(now, dict)):
        return f"{name} changed"
    return f"{name} changed: {abridged(_changed_names(earlier, now), _NAMES_SHOWN)}"
