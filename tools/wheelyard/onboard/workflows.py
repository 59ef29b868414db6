"""Adds the workflows to a repository, or brings the set that an earlier `init` wrote up to date."""

from __future__ import annotations

import difflib
from pathlib import Path, PurePosixPath

from wheelyard.base.errors import UsageError
from wheelyard.ci.pin import Pin
from wheelyard.ci.workflows import FOLDER, NOXFILE, SETUP_ACTION, WorkflowOptions, package_of, workflow_files
from wheelyard.onboard.changes import Changes
from wheelyard.onboard.data import read_text
from wheelyard.onboard.draft import Draft
from wheelyard.onboard.repository import GitFacts, is_committed

# Release 0.1.0 wrote its set under names that projects also use. Each is given with a text by which ours is
# told from theirs, and with the file that takes its place.
_FIRST_SET = {
    ".github/actions/publish/action.yml": ("nox -s release -- publish", f"{FOLDER}/publish/action.yml"),
    ".github/actions/setup/action.yml": ("name: Set up wheelyard", SETUP_ACTION),
    **{
        f".github/workflows/{name}.yml": (mark, f".github/workflows/wheelyard-{name}.yml")
        for name, mark in {
            "ci": "vars.WHEELYARD_WITH_ON_PUSH",
            "images": "nox -s image -- --with",
            "nightly": "with: nightly,${{ inputs.with }}",
            "release": "with: release,${{ inputs.with }}",
            "stale": "nox -s stale -- ${DRY_RUN",
            "wheels": "nox -s ci -- gate",
        }.items()
    },
}
# It also wrote these rules, which would now count as the project's own settings for zizmor.
_ZIZMOR_RULES = """\
rules:
  # It asks for `uses: $/…` in place of `./…`, which actionlint and act do not accept yet.
  self-repository:
    disable: true
"""


class WorkflowSet:
    """The files as this wheelyard would write them. Names here are from the top of the repository."""

    def __init__(self, changes: Changes, draft: Draft, repository: GitFacts, tag: str, pin: Pin) -> None:
        self._changes = changes
        self._notes = draft.notes
        self._top = repository.top
        self._package = PurePosixPath(changes.root.relative_to(self._top).as_posix())
        self._pin = pin
        options = WorkflowOptions(self._pin.requirement, repository.branch, self._package, tag)
        self._files = workflow_files(options)

    def add(self) -> None:
        """Write what is missing, and change nothing that is there."""
        if other := self._other_package():
            self._notes.append(f"No workflows were written: this repository's set builds `{other}`.")
            return
        if earlier := self._first_set():
            self._changes.kept += map(self._from_project, earlier)
            self._notes.append(
                "An earlier wheelyard wrote these workflows, and they may install it by a bare name, which "
                "anyone could take. `wheelyard init --update` replaces them."
            )
            return
        for name, text in self._files.items():
            self._changes.create(self._from_project(name), text.encode())
        outdated = [name for name, text in self._files.items() if self._read(name) not in ("", text)]
        if SETUP_ACTION not in outdated:
            self._add_wheel()
        if outdated:
            self._notes.append("The workflows are not as this wheelyard writes them; see `init --update`.")

    def update(self) -> None:
        if other := self._other_package():
            raise UsageError(
                f"this repository's workflows build `{other}`, and not `{self._package}`",
                f"Run this there, or remove {FOLDER} first.",
            )
        earlier = self._first_set()
        former_names = {_FIRST_SET[name][1]: name for name in earlier}
        for name, text in self._files.items():
            if self._read(name) != text:
                self._keep_a_copy(name)
                self._changes.files[self._from_project(name)] = text.encode()
                self._show_difference(former_names.get(name, name), name, text)
        self._add_wheel()
        wheels = (f"{FOLDER}/{path.name}" for path in sorted((self._top / FOLDER).glob("wheelyard-*.whl")))
        self._changes.removed += (self._from_project(name) for name in wheels if name not in self._pin.files)
        for name in earlier:
            self._keep_a_copy(name)
            self._changes.removed.append(self._from_project(name))
        if earlier and self._read(".github/zizmor.yml") == _ZIZMOR_RULES:
            self._changes.removed.append(self._from_project(".github/zizmor.yml"))
        self._note_renames(earlier)

    def _from_project(self, name: str) -> str:
        return "../" * len(self._package.parts) + name

    def _read(self, name: str) -> str:
        return read_text(self._top / name)

    def _first_set(self) -> list[str]:
        return [name for name, (mark, _) in _FIRST_SET.items() if mark in self._read(name)]

    def _other_package(self) -> PurePosixPath | None:
        """A repository has one set, since two would both answer a release's tag."""
        served = PurePosixPath() if self._first_set() else package_of(self._read(NOXFILE))
        if served is None or served == self._package or not (self._top / served).is_dir():
            return None
        return served

    def _add_wheel(self) -> None:
        for name, content in self._pin.files.items():
            self._changes.create(self._from_project(name), content)

    def _keep_a_copy(self, name: str) -> None:
        """Of a file that is about to go, unless git has it as it is."""
        path = self._top / name
        if not path.is_file() or is_committed(self._top, name):
            return
        copy = f"{name}.orig"
        while (self._top / copy).exists():
            copy += ".orig"
        self._changes.files[self._from_project(copy)] = path.read_bytes()
        self._notes.append(f"{name} was not committed as it stood, so it is kept as {Path(copy).name}.")

    def _show_difference(self, old_name: str, new_name: str, text: str) -> None:
        old, new = self._read(old_name).splitlines(), text.splitlines()
        self._changes.difference += difflib.unified_diff(
            old, new, f"a/{old_name}" if old else "/dev/null", f"b/{new_name}", lineterm=""
        )

    def _note_renames(self, earlier: list[str]) -> None:
        if any(name.endswith(("release.yml", "nightly.yml")) for name in earlier):
            self._notes.append(
                "A trusted publisher on PyPI names its workflow's file. Before the next release, add one for "
                "wheelyard-release.yml (and for wheelyard-nightly.yml, if nightlies go there)."
            )
        for path in sorted((self._top / ".github/workflows").glob("*.y*ml")):
            name = f".github/workflows/{path.name}"
            for gone in earlier:
                used = f"./{gone.removesuffix('/action.yml')}"
                if name not in earlier and used in self._read(name).split():
                    self._notes.append(f"{name} uses {used}, which is now {_FIRST_SET[gone][1]}.")
