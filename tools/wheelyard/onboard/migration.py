"""Recognises the workflows that wheelyard 0.1.0 first wrote, so that `init --update` can replace them."""

from __future__ import annotations

from pathlib import Path

from wheelyard.ci.workflows import FOLDER, SETUP_ACTION
from wheelyard.onboard.data import read_text

# These files have names that projects also use. Each name maps to a text that identifies wheelyard's version
# of the file, and to the file that replaces it.
_OLD_FILES = {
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
# If this file stayed, it would count as the project's own settings for zizmor.
_ZIZMOR_FILE = ".github/zizmor.yml"
_ZIZMOR_RULES = """\
rules:
  # It asks for `uses: $/…` in place of `./…`, which actionlint and act do not accept yet.
  self-repository:
    disable: true
"""


class OldWorkflows:
    """The old set in one repository, which may be empty. Names are relative to the repository's root."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self.names = [name for name, (mark, _) in _OLD_FILES.items() if mark in read_text(top / name)]

    def former_name(self, name: str) -> str:
        """Return the name of the old file that `name` replaces, or `name` itself if there is none."""
        return next((old for old in self.names if _OLD_FILES[old][1] == name), name)

    def files_to_remove(self) -> list[str]:
        if self.names and read_text(self._top / _ZIZMOR_FILE) == _ZIZMOR_RULES:
            return [*self.names, _ZIZMOR_FILE]
        return self.names

    def upgrade_notes(self) -> list[str]:
        """Return what the user must change by hand because the files were renamed."""
        notes = []
        if any(name.endswith(("release.yml", "nightly.yml")) for name in self.names):
            notes.append(
                "A trusted publisher on PyPI names its workflow's file. Before the next release, add one for "
                "wheelyard-release.yml (and for wheelyard-nightly.yml, if nightlies go there)."
            )
        for path in sorted((self._top / ".github/workflows").glob("*.y*ml")):
            name = f".github/workflows/{path.name}"
            for old in self.names:
                used = f"./{old.removesuffix('/action.yml')}"
                if name not in self.names and used in read_text(path).split():
                    notes.append(f"{name} uses {used}, which is now {_OLD_FILES[old][1]}.")
        return notes
