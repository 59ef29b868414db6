"""Finds the tests that were skipped because the wheel lacks one of the project's own modules."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator

from wheelyard.audit.model import Finding
from wheelyard.inside.messages.test_job import MissedModule

# A Linux wheel rightly lacks a module whose name says that it is for another system or another vendor's GPUs.
_OTHER_SYSTEMS = {"win", "win32", "windows", "mac", "macos", "osx", "darwin", "metal", "mps", "bsd"}
_WORDS_OF_VENDORS = {"cuda": {"cuda", "gpu"}, "rocm": {"hip", "rocm", "gpu"}}
_REMEDY = "Build and pack it. If this wheel is meant to lack it, waive `suite` for that path."


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))


def is_for_another_machine(module: str, vendor: str | None) -> bool:
    others = _OTHER_SYSTEMS.union(*_WORDS_OF_VENDORS.values()) - _WORDS_OF_VENDORS.get(vendor or "", set())
    return not others.isdisjoint(_words(module.partition(".")[2]))


def _explains(missed: MissedModule, nodeid: str, reason: str, test_files: Collection[str]) -> bool:
    """Return whether the failed import is what skipped this test or file."""
    names = _words(missed.name.rpartition(".")[2])
    if names and names <= _words(reason):
        return True
    file, _, test = nodeid.partition("::")
    if missed.test:
        return missed.test.partition("::")[2] == test
    # By its base name, since a test that the wheel ships is imported from the installed directory.
    importer = posixpath.basename(missed.importer)
    is_shared_helper = bool(importer) and importer not in test_files
    return is_shared_helper or importer == posixpath.basename(file)


def own_module_findings(
    missed: Iterable[MissedModule],
    skipped: Collection[tuple[str, str]],
    test_files: Iterable[str],
    vendor: str | None,
) -> Iterator[Finding]:
    """Yield a finding for each skip that a module missing from the wheel caused.

    `skipped` has the node id and the reason of each test or file that was skipped.
    """
    names = {posixpath.basename(file) for file in test_files}
    reported = set()
    for module in missed:
        if module.name in reported or is_for_another_machine(module.name, vendor):
            continue
        for nodeid, reason in skipped:
            if _explains(module, nodeid, reason, names):
                reported.add(module.name)
                message = f"{nodeid} was skipped, and the wheel lacks the project's own `{module.name}`"
                yield Finding("suite", module.name.replace(".", "/"), message, _REMEDY)
                break
