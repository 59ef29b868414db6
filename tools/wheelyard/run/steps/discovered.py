"""What a build turns out to need, beyond what the project's files declare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelyard.project.package import BuildSystem


@dataclass(frozen=True)
class DiscoveredNeeds:
    """The needs of a build that only running it can reveal.

    Three switches are remembered between runs as a hint. A hint may be wrong, or come from the remote cache,
    so it names nothing to install, and a build that finds a switch to be wrong is run again.
    """

    asks_backend: bool = False  # the `requires` step runs first, and gives the next two fields
    build_system: BuildSystem | None = None  # if the build sees another one than the checkout declares
    requirements: tuple[str, ...] = ()  # that the backend asks for
    git: bool = False  # the build asks git for a version
    shared_cxx: bool = False  # its libraries pass C++ objects to each other
    fetches_downloads: bool = False  # it tried to download what the sdist lacks, as it would under pip

    @classmethod
    def from_hint(cls, words: Sequence[str]) -> DiscoveredNeeds:
        return cls(asks_backend="+requires" in words, git="+git" in words, shared_cxx="+shared-cxx" in words)

    def as_hint(self) -> list[str]:
        has_answer = bool(self.requirements or self.build_system)
        switches = {"+requires": has_answer, "+git": self.git, "+shared-cxx": self.shared_cxx}
        return [word for word, is_on in switches.items() if is_on]

    def __str__(self) -> str:
        names = list(self.requirements)
        if self.build_system:
            names.append(f"the new [build-system] table ({self.build_system.backend})")
        if self.git:
            names.append("the checkout's history")
        if self.shared_cxx:
            names.append("one C++ run time for all its libraries")
        if self.fetches_downloads:
            names.append("the downloads that it tried to fetch")
        return ", ".join(names) or "nothing more"


class BuildNeeds(Exception):
    """The build was not given what it needs, so it has no result."""

    def __init__(self, discovered: DiscoveredNeeds) -> None:
        self.discovered = discovered
