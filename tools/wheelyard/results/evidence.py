"""What the steps saw of a target, as reports and manifests keep it. The claims are worked out from this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from wheelyard.audit.waiving import Checked
from wheelyard.base.machine import FarMachine
from wheelyard.config.downloads import Component

ClaimStatus = Literal["held", "failed", "waived", "not-shown"]


class Claim(msgspec.Struct, frozen=True):
    name: str
    status: ClaimStatus
    detail: str = ""


class Source(msgspec.Struct, frozen=True, kw_only=True):
    commit: str | None = None
    dirty: bool = False
    # A digest of the uncommitted changes to tracked files. Written only where shards are compared by it.
    edits: str | msgspec.UnsetType = msgspec.UNSET

    def __str__(self) -> str:
        if self.commit is None:
            return "files that are not committed"
        changes = " with uncommitted changes" if self.dirty else ""
        return f"commit {self.commit[:12]}{changes}"


class BuildFacts(msgspec.Struct, frozen=True, kw_only=True):
    source: Source = Source()
    had_network: bool = False
    network_reason: str = ""  # the project's own, if it asked for a network
    sanitizers: tuple[str, ...] = ()
    debug: bool = False
    components: tuple[Component, ...] = ()  # that were downloaded for it
    newer_policy: str = ""  # why it is for newer systems than its toolchain's wheels are
    system: str = ""  # a digest of the versions of its base system's packages, which its log lists
    draft: bool = False
    checked: Checked = Checked()


class ImportFacts(msgspec.Struct, frozen=True, kw_only=True):
    """Of the wheel in an environment with only what it declares."""

    modules: int = 0
    libraries: int = 0
    entry_points: int = 0
    needs_driver: tuple[str, ...] = ()  # what could not be tried, for want of a GPU driver
    needs_gil: tuple[str, ...] = ()  # modules for which a free-threaded Python turned the GIL back on
    checked: Checked = Checked()


class TestFacts(msgspec.Struct, frozen=True, kw_only=True):
    source: Source = Source()  # of the tests, which may be another checkout than the build's
    files: str = ""  # a digest of all that the tests were given
    narrowed_by: tuple[str, ...] = ()  # why this is not the whole suite
    machines: tuple[FarMachine, ...] = ()  # where they ran, if not on the machine that built
    emulated: bool = False
    driver: str = ""
    devices: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # why there was no device, or fewer
    opened_device: bool = False
    borrowed: tuple[str, ...] = ()  # libraries that were loaded from Python's own folder
    checked: Checked = Checked()


class SuiteScope(msgspec.Struct, frozen=True):
    """Where the tests come from, and whether they are all there. No step's result depends on it."""

    source: Source
    files: str
    narrowed_by: tuple[str, ...]

    def added_to(self, facts: TestFacts) -> TestFacts:
        return msgspec.structs.replace(
            facts, source=self.source, files=self.files, narrowed_by=self.narrowed_by
        )


class Observed(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A part is absent if its step was not reached, or if a release with no claims wrote the report."""

    build: BuildFacts | None = None
    imports: ImportFacts | None = None
    tests: TestFacts | None = None
    from_shared_store: tuple[str, ...] = ()  # the steps whose results came from there
    broken: tuple[Claim, ...] = ()  # by a step that failed before it had a result

    @property
    def checked(self) -> Checked:
        parts = (self.build, self.imports, self.tests)
        return sum((part.checked for part in parts if part), Checked())


def join_tests(shards: Sequence[TestFacts]) -> TestFacts:
    def of_any(name: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(item for shard in shards for item in getattr(shard, name)))

    return TestFacts(
        source=max((shard.source for shard in shards), key=lambda source: source.dirty),
        files=shards[0].files,
        narrowed_by=of_any("narrowed_by"),
        machines=of_any("machines"),
        emulated=any(shard.emulated for shard in shards),
        driver=", ".join(dict.fromkeys(shard.driver for shard in shards if shard.driver)),
        devices=of_any("devices"),
        left_out=of_any("left_out"),
        opened_device=any(shard.opened_device for shard in shards),
        borrowed=of_any("borrowed"),
        checked=sum((shard.checked for shard in shards), Checked()),
    )


def join_observed(parts: Sequence[Observed]) -> Observed:
    """What several runs saw of one wheel. Where they differ, the one that shows less counts."""
    builds = [part.build for part in parts if part.build]
    imports = [part.imports for part in parts if part.imports]
    shards = [part.tests for part in parts if part.tests]
    return Observed(
        build=max(builds, key=lambda facts: (facts.draft, facts.had_network), default=None),
        imports=max(
            imports, key=lambda facts: (len(facts.checked.findings), facts.needs_driver), default=None
        ),
        tests=join_tests(shards) if shards else None,
        from_shared_store=tuple(dict.fromkeys(name for part in parts for name in part.from_shared_store)),
        broken=tuple(dict.fromkeys(claim for part in parts for claim in part.broken)),
    )
