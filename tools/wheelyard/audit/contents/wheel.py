"""Applies the rules of the `contents` claim to one wheel."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from wheelyard.audit.archive import MAX_TEXT_BYTES, Archive, open_archive
from wheelyard.audit.checks.layout import case_clashes
from wheelyard.audit.contents import build_paths, omissions
from wheelyard.audit.model import Finding
from wheelyard.base.metadata import installed_name, read_wheel_metadata

_TEST_CODE = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$|[^/]*_test\.py$)")
_MAY_HOLD_PATHS = (".py", ".pc", ".cfg", ".ini", ".toml")


def _modules(archive: Archive) -> Iterator[tuple[str, bytes]]:
    for path, entry in archive.files.items():
        if path.endswith(".py") and not _TEST_CODE.search(path) and entry.file_size <= MAX_TEXT_BYTES:
            yield installed_name(path), archive.read(path)


def check_contents(wheel: Path, binaries: Collection[str], absent: Collection[str]) -> Iterator[Finding]:
    """Yield the findings of a wheel that the audit could read.

    `binaries` are its native files. `absent` are the project's files in its packages that it lacks.
    """
    with open_archive(wheel) as archive:
        members = set(map(installed_name, archive.files))
        yield from omissions.check_has_code(wheel.name, members, binaries)
        yield from omissions.check_needed_files(absent, members, _modules(archive))
        yield from omissions.check_typing_files(absent, members)
        yield from omissions.check_licence_files(read_wheel_metadata(wheel).license_files, members)
        # The audit lets a Linux wheel's names pass. But its modules come from sources that others share.
        yield from case_clashes(member for member in members if omissions.module_of(member))
        for path in archive.files:
            if (path in binaries or path.endswith(_MAY_HOLD_PATHS)) and not _TEST_CODE.search(path):
                paths = build_paths.find_build_paths(archive.blocks(path))
                yield from build_paths.check_build_paths(path, paths, members)
