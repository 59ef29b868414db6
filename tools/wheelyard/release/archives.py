"""Reading wheels and sdists, and packing extra artifacts."""

from __future__ import annotations

import contextlib
import email.parser
import gzip
import hashlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from wheelyard.errors import WheelyardError

MAX_METADATA_BYTES = 16 << 20
_LIBRARY = re.compile(r"\.(so(\.[\w.]+)?|dylib|dll)$", re.IGNORECASE)
_SOURCE_LABELS = ("source", "source code", "repository")
# 1980, the oldest time that every archive format can hold.
_FIXED_TIME = 315532800


@dataclass(frozen=True)
class WheelFacts:
    name: str  # normalised
    version: Version
    platforms: frozenset[str]
    requires_python: str | None
    requires: tuple[str, ...]
    summary: str | None
    license: str | None  # an SPDX expression
    source: str | None  # the address of its repository


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        EOFError,
        InvalidVersion,
        InvalidWheelFilename,
        RuntimeError,  # an encrypted member, or an unknown compression
        gzip.BadGzipFile,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise WheelyardError(f"{path.name} is damaged: {error}", "Build or download it again.") from error


def _digest(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def read_wheel(path: Path) -> WheelFacts:
    """What a wheel says of itself. Its file name and its metadata must agree."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        name, version, _, tags = parse_wheel_filename(path.name)
        found = [each for each in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", each)]
        if len(found) != 1:
            raise zipfile.BadZipFile(f"it holds {len(found)} METADATA files")
        with archive.open(found[0]) as stream:
            text = stream.read(MAX_METADATA_BYTES).decode(errors="replace")
        headers = email.parser.HeaderParser().parsestr(text)
        stated = (headers.get("Name", ""), headers.get("Version", ""))
        if (canonicalize_name(stated[0]), Version(stated[1])) != (name, version):
            raise zipfile.BadZipFile(f"its metadata says {' '.join(stated)}")
    links = (link.partition(",") for link in headers.get_all("Project-URL", ()))
    return WheelFacts(
        name=name,
        version=version,
        platforms=frozenset(tag.platform for tag in tags),
        requires_python=headers.get("Requires-Python"),
        requires=tuple(headers.get_all("Requires-Dist", ())),
        summary=headers.get("Summary"),
        license=headers.get("License-Expression"),
        source=next((url.strip() for label, _, url in links if label.lower() in _SOURCE_LABELS), None),
    )


def shared_libraries(path: Path) -> dict[str, str]:
    """The SHA-256 of each shared library and extension module in a wheel, by its path there."""
    digests = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        for member in sorted(archive.namelist()):
            if _LIBRARY.search(member) or member.endswith(".pyd"):
                with archive.open(member) as stream:
                    digests[member] = _digest(stream)
    return digests


def top_level_modules(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        code = [PurePosixPath(name) for name in archive.namelist() if name.endswith((".py", ".so"))]
    names = {each.parts[0] if len(each.parts) > 1 else each.name.partition(".")[0] for each in code}
    return sorted(name for name in names if name.isidentifier())


def sdist_contents(path: Path) -> dict[str, str]:
    """The SHA-256 of each file in an sdist. Times and owners, which differ between jobs, are left out."""
    digests = {}
    with _reading(path), tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                digests[member.name] = _digest(stream)
    return digests


def pack(members: Mapping[str, Path], destination: Path) -> None:
    """Write a .tar.gz whose bytes depend on nothing but the members' names and contents."""
    with (
        destination.open("wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name, source in sorted(members.items()):
            with source.open("rb") as stream:
                # Modes do not survive GitHub's artifact store, so the content decides.
                executable = stream.read(4).startswith((b"\x7fELF", b"#!"))
                stream.seek(0)
                entry = tarfile.TarInfo(name)
                entry.size = source.stat().st_size
                entry.mtime = _FIXED_TIME
                entry.mode = 0o755 if executable else 0o644
                archive.addfile(entry, stream)
