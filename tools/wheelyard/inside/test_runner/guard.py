"""Makes each Python process of a test step import the package from the installed wheel.

The tests run in a copy of the checkout, which pytest and `python -m` put on `sys.path`. This finder comes
ahead of Python's own, and searches for the package without the directories of that copy.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # every process of the tests loads this, so it imports nothing that it can do without
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

    from ..messages.import_rules import ImportRules


_MACHINERY = (__name__, "importlib", "_frozen_importlib", "_pytest.outcomes")


def _importer() -> str:
    """Return the file whose code asked for the import, looking past `importlib` and `importorskip`."""
    frame = sys._getframe(1)  # noqa: SLF001 (documented, and `inspect` is slow to import)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        frame = frame.f_back
    return frame.f_code.co_filename


class ImportGuard:
    def __init__(self, checkout: str, rules: ImportRules) -> None:
        # Each module of the project that was looked for and is not in the wheel, with the file that wanted it
        # and the test that was running.
        self.misses: set[tuple[str, str, str]] = set()
        self._checkout = os.path.realpath(checkout)
        self._rules = rules

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in self._rules["wheel_modules"]:
            return self._find_in_wheel(name, sys.path if path is None else path)
        if name in self._rules["unshipped"]:
            return self._find_elsewhere(name, _importer())
        return None

    def _note_miss(self, name: str, importer: str) -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]  # without its phase
        self.misses.add((name, importer, test))

    def _find_in_wheel(self, name: str, path: Sequence[str]) -> ModuleSpec | None:
        outside = [
            entry for entry in path if not f"{os.path.realpath(entry)}/".startswith(f"{self._checkout}/")
        ]
        spec = PathFinder.find_spec(name, outside)
        if spec is None and name in self._rules["suite_modules"]:
            spec = PathFinder.find_spec(
                name, [os.path.join(self._checkout, self._rules["suite_modules"][name])]
            )
        if spec is None and len(outside) == len(path):
            self._note_miss(name, _importer())
        return spec

    def _find_elsewhere(self, name: str, importer: str) -> ModuleSpec | None:
        """Refuse a module beside the package's source, since the wheel's users will not have it."""
        source = self._rules["unshipped"][name]
        if source.endswith(".py") and importer.endswith("/_pytest/pathlib.py"):
            return None  # pytest is collecting the doctests of a script
        root = os.path.dirname(os.path.join(self._checkout, source))
        others = [entry for entry in sys.path if os.path.realpath(entry) != root]
        if spec := PathFinder.find_spec(name, others):
            return spec
        self._note_miss(name, importer)
        if len(others) == len(sys.path):
            return None
        raise ModuleNotFoundError(
            f"No module named {name!r}: {source} is not in the wheel. "
            "Ship it, or name it in `test.files` if only the tests need it.",
            name=name,
        )
