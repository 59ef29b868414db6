"""One target's sandboxes. It keeps one open for each image and network mode, and empties it between steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from wheelyard.engines.protocol import Engine, Sandbox, SandboxSpec


class Sandboxes:
    def __init__(self) -> None:
        self._idle: dict[tuple[Engine, SandboxSpec], Sandbox] = {}

    @contextlib.contextmanager
    def lend(self, engine: Engine, spec: SandboxSpec) -> Iterator[Sandbox]:
        """A sandbox with an empty folder. After an error, nothing is known of its state, so it is closed."""
        sandbox = self._idle.pop((engine, spec), None) or engine.open(spec)
        with contextlib.ExitStack() as closing:
            closing.callback(sandbox.close)
            sandbox.clear()
            yield sandbox
            if spec.reusable and engine.capabilities.idles_for_free:
                self._idle[engine, spec] = sandbox
                closing.pop_all()

    def close(self) -> None:
        while self._idle:
            _, sandbox = self._idle.popitem()
            sandbox.close()
