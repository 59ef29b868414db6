"""Whether the wheel's files would harm an installation, or be unusable in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from packaging.tags import Tag

from wheelyard.audit.archive import Archive
from wheelyard.audit.formats.binary import Binary
from wheelyard.audit.model import Finding
from wheelyard.base.metadata import installed_name

_GENERIC_DIRECTORY = re.compile(r"(tests?|benchmarks?|docs?|examples?)/")
_IN_TESTS = re.compile(r"(^|/)(tests?|test_?data)/")
_LIBRARY_NAME = re.compile(r"\.so(\.|$)")


def check_top_level(members: Iterable[str], project: str) -> Iterator[Finding]:
    """Yield a finding for each top-level directory whose name every other project has too."""
    matches = (_GENERIC_DIRECTORY.match(installed_name(member)) for member in members)
    for name in sorted({found[1] for found in matches if found} - {project}):
        yield Finding(
            "stray-package",
            f"{name}/",
            f"it is installed at the top of site-packages, where it hides or mixes with any other `{name}`",
            "Leave it out of the wheel, for example with `find_packages(include=[...])`.",
        )


def check_programs(archive: Archive, binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    for path, binary in binaries.items():
        if binary.format != "elf" or not binary.is_program:
            continue
        # Some libraries can be run too, and a test's sample is only read.
        if _LIBRARY_NAME.search(path) or _IN_TESTS.search(path):
            continue
        if not archive.files[path].external_attr >> 16 & 0o111:
            yield Finding(
                "not-executable",
                path,
                "it is a program with no execute permission, so it cannot be run once it is installed",
                "Install it with mode 755, for example with CMake's `install(PROGRAMS ...)`.",
            )


def case_clashes(members: Iterable[str]) -> Iterator[Finding]:
    seen: dict[str, str] = {}
    for member in sorted(members):
        other = seen.setdefault(member.casefold(), member)
        if other != member:
            message = f"it differs from {other} only in case, so macOS and Windows keep just one of them"
            yield Finding("case-clash", member, message, "Rename one of the two.")


def is_only_for_linux(tags: Collection[Tag]) -> bool:
    return all("linux" in tag.platform for tag in tags)
