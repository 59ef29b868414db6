"""What the test step needs to know of a wheel."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelyard.errors import UsageError, did_you_mean
from wheelyard.run.package import requirement_name

_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")


@dataclass(frozen=True)
class WheelFacts:
    name: str
    dependencies: tuple[str, ...]
    extras: tuple[str, ...]
    modules: tuple[str, ...]

    def requirements(self, extras: Sequence[str]) -> list[str]:
        """Its dependencies with these extras. Other markers stay, for the target's Python to judge."""
        chosen = [requirement_name(extra) for extra in extras]
        for extra in chosen:
            if extra not in self.extras:
                raise UsageError(
                    f"the wheel has no extra `{extra}`{did_you_mean(extra, self.extras)}",
                    "Correct `test.extras`.",
                )
        return list(dict.fromkeys(self._requirements(chosen)))

    def _requirements(self, chosen: list[str]) -> Iterator[str]:
        for extra in chosen or [""]:

            def decide(found: re.Match[str], extra: str = extra) -> str:
                return f'python_version {">=" if requirement_name(found[1]) == extra else "<"} "3"'

            for dependency in self.dependencies:
                named = [requirement_name(name) for name in _EXTRA.findall(dependency)]
                if named and extra not in named:
                    continue
                if requirement_name(dependency) != requirement_name(self.name):
                    yield _EXTRA.sub(decide, dependency)
                elif others := re.search(r"\[(.*?)\]", dependency):  # an extra that includes others
                    chosen += {requirement_name(name) for name in others[1].split(",")} - set(chosen)


def read_wheel(path: Path) -> WheelFacts:
    """For a wheel that passed its audit."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        metadata = next(name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        head = re.split(r"\r?\n\r?\n", archive.read(metadata).decode(errors="replace"), maxsplit=1)[0]

    def headers(name: str) -> tuple[str, ...]:
        return tuple(value.strip() for value in re.findall(rf"(?mi)^{name}:(.*)$", head))

    modules = {found[1] for name in names if (found := re.fullmatch(r"(\w+)(/.*|\.[^/]*)?\.(py|so)", name))}
    extras = tuple(map(requirement_name, headers("Provides-Extra")))
    return WheelFacts(headers("Name")[0], headers("Requires-Dist"), extras, tuple(sorted(modules)))
