from __future__ import annotations

import datetime
import re
from pathlib import Path
from typing import Any

from wheelyard.errors import WheelyardError
from wheelyard.plan import recipes
from wheelyard.report.model import Artifact
from wheelyard.run import history, sdists
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.keys import Key, describe_change
from wheelyard.run.logs import StepLog
from wheelyard.run.sources import Listing, under
from wheelyard.run.steps.building import Builder, with_builder
from wheelyard.run.steps.check import suite_paths
from wheelyard.run.store import Entry, Product
from wheelyard.run.workspace import Workspace, workspace

_NATIVE_SOURCE = re.compile(
    r"(?!(.*/)?(tests?|docs?|examples?|bench\w*)/).*\.(c|cc|cpp|cxx|pyx|cu|hip|rs|f90)$"
)


def _listing(state: TargetRun) -> Listing:
    sources, run = state.run.sources, state.run
    folders = [state.package_folder, *(run.root / path for path in state.settings.build.files)]
    # Whether a checkout is dirty, and so its version, depends on all of it.
    listing = sources.listing(
        [""] if state.package.reads_git else [sources.name_of(path) for path in folders]
    )
    for name in sources.empty_submodules:
        run.notify(f"The submodule {name} is empty; `git submodule update --init --recursive` fills it.")
    return listing


def _history(state: TargetRun) -> dict[str, Any] | None:
    sources, package = state.run.sources, state.package
    if not (sources.in_git and package.reads_git):
        return None
    facts = history.state(sources)
    pretended = any("PRETEND_VERSION" in name for name in state.settings.build.env)
    if package.versioned_by_git and facts["shallow"] and not (pretended or history.is_at_tag(sources)):
        if "-g" not in str(facts["description"]):
            raise WheelyardError(
                "the version comes from git, and this shallow clone reaches no tag, so it would be wrong",
                "Run `git fetch --unshallow --tags`; on GitHub, check out with `fetch-depth: 0`.",
            )
        state.run.notify(
            "This is a shallow clone, so the distance from the last tag in the version may be wrong."
        )
    if sources.dirty:  # a dirty version holds the date
        facts["day"] = datetime.datetime.now(datetime.timezone.utc).strftime("%Y%m%d")
    return facts


def copy_sources(state: TargetRun, work: Workspace) -> str:
    """Gives the package's folder, relative to the working folder."""
    sources, package = state.run.sources, state.package
    sources.copy(_listing(state), work.host / "src")
    if package.packs_head or (package.reads_git and sources.in_git):
        for mount in history.attach(sources, work.host / "src", packs_head=package.packs_head):
            work.mount(mount)
    return f"src/{sources.name_of(state.package_folder)}"


def _obtain(state: TargetRun, builder: Builder) -> Entry:
    sources, listing, facts = state.run.sources, _listing(state), _history(state)
    package = sources.name_of(state.package_folder)
    day = state.run.day if state.settings.nightly else None
    # A test file counts by its name alone, unless it turns out to be packed; so editing one builds nothing.
    test_paths = [path for path in suite_paths(state) if not under(package, [path])]
    prefixes = tuple(f"{path}/" for path in test_paths)
    tests = {name: "a test" for name in listing if name.startswith(prefixes) or name in test_paths}

    def produce(folder: Path) -> Product:
        with workspace(state, "sdist", builder.image) as work:
            builder.build(work, copy_sources(state, work), 1)
            (built,) = (work.host / "out").glob("*.tar.gz")
            sdist = sdists.normalize(built, folder, lambda v: recipes.nightly_version(v, day) if day else v)
        packed = {Path(name).name for name in sdist.files}  # by base name, as a backend may move files
        return Product(
            {
                "name": sdist.name,
                "version": sdist.version,
                "native": any(map(_NATIVE_SOURCE.match, sdist.files)),
                "tests": {name: listing[name] for name in tests if Path(name).name in packed},
            }
        )

    def packed_test_changed(entry: Entry) -> str | None:
        now = {name: listing[name] for name in entry.data["tests"]}
        return None if now == entry.data["tests"] else describe_change("source", entry.data["tests"], now)

    inputs = {"source": {**listing, **tests}, "package": package, "git history": facts, "nightly": day}
    return state.obtain(Key("sdist", inputs | builder.inputs()), produce, packed_test_changed)


def build_sdist(state: TargetRun, log: StepLog) -> Done:
    entry = with_builder(state, "sdist", log, lambda builder: _obtain(state, builder))
    name = entry.only(".tar.gz")
    result = state.result
    result.name, result.version = entry.data["name"], entry.data["version"]
    digest = entry.files[name]
    result.sdist = Artifact(path=state.deliver(entry.folder / name, digest, name), sha256=digest)
    return Done.of(entry)
