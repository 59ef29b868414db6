"""The files that `init` writes: all worked out and checked first."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.base.files import replacing
from wheelyard.base.generated import Notify, keeping_edits
from wheelyard.config.load import load_project
from wheelyard.config.toml import TOMLDecodeError, loads, read_toml
from wheelyard.onboard.data import dig, read_text
from wheelyard.onboard.proposed_settings import ProposedSettings
from wheelyard.plan.targets import select_targets

NOXFILE = """from wheelyard.sessions import register

register()
"""


@dataclass
class FileChanges:
    root: Path
    files: dict[str, bytes] = field(default_factory=dict)
    extended: list[str] = field(default_factory=list)  # the user's own files, whose content is all kept
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    difference: list[str] = field(default_factory=list)  # the lines of a diff, for an update

    def create(self, name: str, content: bytes) -> None:
        path = self.root / name
        if os.path.lexists(path) or any(parent.is_file() for parent in path.parents):
            self.kept.append(name)
        else:
            self.files[name] = content

    def write(self, notify: Notify) -> None:
        """Write the files.

        All files are complete before any is moved to its place, so a full disk changes nothing.
        """
        with contextlib.ExitStack() as stack:
            for name, content in self.files.items():
                path = (self.root / name).resolve()
                if name not in self.extended:
                    stack.enter_context(keeping_edits(path, notify))
                partial = stack.enter_context(replacing(path))
                partial.write_bytes(content)
                if path.exists():
                    shutil.copymode(path, partial)
        for name in self.removed:
            with keeping_edits(self.root / name, notify):
                (self.root / name).unlink()
            with contextlib.suppress(OSError):  # its folder holds more
                (self.root / name).parent.rmdir()


def settings_file(root: Path) -> str | None:
    """Return the file that already has wheelyard's settings."""
    if os.path.lexists(root / "wheelyard.toml"):
        return "wheelyard.toml"
    pyproject = read_toml(root / "pyproject.toml") if (root / "pyproject.toml").is_file() else {}
    return None if dig(pyproject, "tool", "wheelyard") is None else "pyproject.toml"


def _appended(original: bytes, draft: ProposedSettings) -> bytes | None:
    """Return the file with the settings appended. Its comments, spacing and line endings stay as they are."""
    newline = b"\r\n" if b"\r\n" in original else b"\n"
    gap = newline if original.endswith(b"\n") else newline * 2
    content = original + gap + draft.to_toml(("tool", "wheelyard")).encode().replace(b"\n", newline)
    try:
        loads(content.decode("utf-8-sig"))
    except TOMLDecodeError:  # `tool` is an inline table, which cannot be added to
        return None
    return content


def add_settings(changes: FileChanges, draft: ProposedSettings) -> None:
    # A pyproject.toml is not created, since that alone changes how pip builds a project.
    pyproject = changes.root / "pyproject.toml"
    content = _appended(pyproject.read_bytes(), draft) if pyproject.is_file() else None
    name = "pyproject.toml" if content else "wheelyard.toml"
    changes.files[name] = content or draft.to_toml(()).encode()
    if content:
        changes.extended.append(name)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(changes.files[name])
        try:
            project = load_project(Path(folder), environ={})
            for profiles in ([], ["release"]):
                select_targets(project, profiles)
        except UsageError as error:
            raise UsageError(
                f"the settings worked out from this project are not valid: {error.cause}",
                "Nothing was written. Correct what that came from, or write the settings by hand.",
            ) from error


def add_noxfile(changes: FileChanges, draft: ProposedSettings) -> None:
    changes.create("noxfile.py", NOXFILE.encode())
    if "noxfile.py" in changes.kept and "wheelyard" not in read_text(changes.root / "noxfile.py"):
        draft.notes.append(
            "To have wheelyard's sessions in your own nox too, add to noxfile.py: "
            + NOXFILE.replace("\n\n", "; ").strip()
        )
