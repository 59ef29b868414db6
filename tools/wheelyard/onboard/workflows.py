"""Adds the workflows to a repository, or brings the set that an earlier `init` wrote up to date."""

from __future__ import annotations

import difflib
from pathlib import PurePosixPath

from wheelyard.base.errors import UsageError
from wheelyard.ci.pin import Pin
from wheelyard.ci.workflows import FOLDER, NOXFILE, SETUP_ACTION, WorkflowOptions, package_of, workflow_files
from wheelyard.onboard.changes import FileChanges
from wheelyard.onboard.data import read_text
from wheelyard.onboard.migration import OldWorkflows
from wheelyard.onboard.proposed_settings import ProposedSettings
from wheelyard.onboard.repository import GitFacts


class WorkflowSet:
    """The files as this wheelyard would write them. Names here are from the top of the repository."""

    def __init__(
        self, changes: FileChanges, draft: ProposedSettings, repository: GitFacts, tag: str, pin: Pin
    ) -> None:
        self._changes = changes
        self._notes = draft.notes
        self._top = repository.top
        self._package = PurePosixPath(changes.root.relative_to(self._top).as_posix())
        self._pin = pin
        self._old = OldWorkflows(self._top)
        options = WorkflowOptions(self._pin.requirement, repository.branch, self._package, tag)
        self._files = workflow_files(options)

    def add(self) -> None:
        """Write what is missing, and change nothing that is there."""
        if other := self._other_package():
            self._notes.append(f"No workflows were written: this repository's set builds `{other}`.")
            return
        if self._old.names:
            self._changes.kept += map(self._from_project, self._old.names)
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
        for name, text in self._files.items():
            if self._read(name) != text:
                self._changes.files[self._from_project(name)] = text.encode()
                self._show_difference(self._old.former_name(name), name, text)
        self._add_wheel()
        wheels = (f"{FOLDER}/{path.name}" for path in sorted((self._top / FOLDER).glob("wheelyard-*.whl")))
        self._changes.removed += (self._from_project(name) for name in wheels if name not in self._pin.files)
        self._changes.removed += map(self._from_project, self._old.files_to_remove())
        self._notes += self._old.upgrade_notes()

    def _from_project(self, name: str) -> str:
        return "../" * len(self._package.parts) + name

    def _read(self, name: str) -> str:
        return read_text(self._top / name)

    def _other_package(self) -> PurePosixPath | None:
        """Return the other package that the repository's workflows were written for, if there is one.

        A repository has one set, since two would both answer a release's tag.
        """
        served = PurePosixPath() if self._old.names else package_of(self._read(NOXFILE))
        if served is None or served == self._package or not (self._top / served).is_dir():
            return None
        return served

    def _add_wheel(self) -> None:
        for name, content in self._pin.files.items():
            self._changes.create(self._from_project(name), content)

    def _show_difference(self, old_name: str, new_name: str, text: str) -> None:
        old, new = self._read(old_name).splitlines(), text.splitlines()
        self._changes.difference += difflib.unified_diff(
            old, new, f"a/{old_name}" if old else "/dev/null", f"b/{new_name}", lineterm=""
        )
