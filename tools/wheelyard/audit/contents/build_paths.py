"""Finds paths of the build machine that the wheel would open at run time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from wheelyard.audit.contents.omissions import SOURCE_FILE, module_of
from wheelyard.audit.model import Finding

# Where wheelyard, cibuildwheel, pip and CI services build. No user has these directories.
_BUILD_PATH = re.compile(
    rb"/(?:wheelyard/work|opt/wheelyard|project|io|tmp|home|root|__w|workspace|builds?)/[\w.+@/-]{1,400}"
)
_CONTINUES_PATH = re.compile(rb"[\w.}/%~-]")
_CERTIFICATES = re.compile(r".*/(cacert\.pem|ca-bundle\.crt|ca-certificates\.crt)")
_OVERLAP = 512


def find_build_paths(blocks: Iterable[bytes]) -> set[str]:
    """Return the absolute paths below a build directory that a file contains."""
    paths, tail = set(), b"\0"
    for block in itertools.chain(blocks, [b"\0"]):
        text = tail + block
        for found in _BUILD_PATH.finditer(text, 1):
            # One that reaches the end may be cut short. The next round has all of it.
            if found.end() < len(text) and not _CONTINUES_PATH.match(text, found.start() - 1):
                paths.add(found[0].decode())
        tail = text[-_OVERLAP:]
    return paths


def _named_data_file(path: str, members: Collection[str]) -> str | None:
    """Return the wheel's data file that a path ends in. Sources are named only in error messages."""
    parts = path.split("/")
    for start in range(2, len(parts) - 1):
        member = "/".join(parts[start:])
        if member in members and not (SOURCE_FILE.fullmatch(member) or module_of(member) or ".so." in member):
            return member
    return None


def check_build_paths(member: str, paths: Iterable[str], members: Collection[str]) -> Iterator[Finding]:
    """Yield at most one finding for a member that contains these build paths."""
    for path in sorted(paths):
        if member.endswith(".pc"):
            problem = "pkg-config would point there"
            remedy = "Write its paths relative to `${pcfiledir}`."
        elif data := _named_data_file(path, members):
            problem = f"it will not find {data}"
            remedy = "Find the file at run time, relative to the module's `__file__`."
        elif "curl" in member and _CERTIFICATES.fullmatch(path):
            problem = "HTTPS requests will fail for lack of certificates"
            remedy = (
                "Set CURLOPT_CAINFO at run time, such as to `certifi.where()`, and then waive `contents`."
            )
        else:
            continue
        message = f"it contains the build path {path}, which users do not have, so {problem}"
        yield Finding("contents", member, message, remedy)
        return
