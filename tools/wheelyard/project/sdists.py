"""Source distributions: in one canonical form, so that the same files always give the same bytes."""

from __future__ import annotations

import gzip
import io
import os
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelyard.base.errors import WheelyardError
from wheelyard.base.metadata import file_stem, parse_metadata
from wheelyard.project.sources import is_lfs_pointer

EPOCH = 315532800  # 1980, the earliest time that a wheel can hold
MAX_UNPACKED_BYTES = 20 * 10**9
_MOST_LINKS = 8


@dataclass(frozen=True)
class CanonicalSdist:
    name: str
    version: str
    members: list[str]  # relative to its top folder
    file_name: str
    content: bytes
    lfs_pointers: list[str]


def _refuse(why: str) -> WheelyardError:
    return WheelyardError(f"the sdist {why}", "Check what the build backend packs.")


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each file by its path under the top folder. A link stands for the file that it leads to."""
    by_name = {posixpath.normpath(member.name): member for member in archive}
    if len({name.split("/")[0] for name in by_name}) != 1:
        raise _refuse("does not have exactly one top folder")
    if sum(member.size for member in by_name.values()) > MAX_UNPACKED_BYTES:
        raise _refuse(f"unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")

    for name in by_name:
        if name.startswith(("/", "../")) or name == "..":
            raise _refuse(f"has a member outside its folder: {name}")
        below_top = name.partition("/")[2]
        for rest, file in _files_at(name, by_name, links_followed=0):
            yield below_top + rest, file


def _files_at(
    name: str, by_name: Mapping[str, tarfile.TarInfo], links_followed: int
) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """The file at `name`, or the files under it if a link led to a folder, each with the rest of its path."""
    member = by_name.get(name)
    if links_followed > _MOST_LINKS or (member and member.isdev()):
        raise _refuse(f"has a member that is a device or a loop of links: {name}")
    if member and member.isfile():
        yield "", member
    elif member and not member.isdir():
        target = member.linkname  # a hard link's is from the top of the archive
        if member.issym():
            target = posixpath.join(posixpath.dirname(name), member.linkname)
        found = list(_files_at(posixpath.normpath(target), by_name, links_followed + 1))
        if not found:
            raise _refuse(f"has a link that leads outside it: {name} -> {member.linkname}")
        yield from found
    elif links_followed:
        for inner, inner_member in by_name.items():
            if inner.startswith(f"{name}/") and not inner_member.isdir():
                for rest, file in _files_at(inner, by_name, links_followed + 1):
                    yield inner.removeprefix(name) + rest, file


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    return stream.read() if stream else b""


def _name_and_version(pkg_info: bytes) -> tuple[str, str]:
    fields = parse_metadata(pkg_info)
    name, version = fields.get("name", "").strip(), fields.get("version", "").strip()
    try:
        canonicalize_name(name, validate=True)
    except InvalidName:
        raise _refuse("has no valid Name in its PKG-INFO") from None
    try:
        Version(version)
    except InvalidVersion:
        raise _refuse("has no valid Version in its PKG-INFO") from None
    return name, version


def nightly_version(version: str, day: str) -> str:
    """`1.2.0.dev20260131`. It replaces any development and local part, which would defeat the ordering."""
    parsed = Version(version)
    return f"{parsed.public.removesuffix(f'.dev{parsed.dev}')}.dev{day}"


def _replace_version(contents: dict[str, bytes], old: str, new: str) -> None:
    """In the two files from which a backend takes it when it builds from an sdist."""
    for file, key in (("PKG-INFO", rb"Version: *"), ("pyproject.toml", rb"version *= *[\"']")):
        if file in contents:
            pattern = rb"(?m)^(%b)%b" % (key, re.escape(old).encode())
            contents[file] = re.sub(pattern, rb"\g<1>" + new.encode(), contents[file], count=1)


def normalize(built: IO[bytes], nightly_day: str | None = None) -> CanonicalSdist:
    """The canonical form of what a backend built, with a nightly version if a day is given."""
    try:
        with tarfile.open(fileobj=built) as archive:
            members = dict(_members(archive))
            contents = {name: _read(archive, member) for name, member in members.items()}
    except (tarfile.TarError, EOFError, gzip.BadGzipFile) as error:
        raise _refuse(f"cannot be read: {error}") from error
    name, version = _name_and_version(contents.get("PKG-INFO", b""))
    if nightly_day:
        original, version = version, nightly_version(version, nightly_day)
        _replace_version(contents, original, version)

    top = file_stem(name, version)
    packed = io.BytesIO()
    with (
        gzip.GzipFile(f"{top}.tar.gz", "wb", compresslevel=6, fileobj=packed, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as output,
    ):
        for file in sorted(contents):
            member = tarfile.TarInfo(f"{top}/{file}")
            member.size, member.mtime = len(contents[file]), EPOCH
            member.mode = 0o755 if members[file].mode & 0o100 else 0o644
            output.addfile(member, io.BytesIO(contents[file]))
    pointers = [file for file in sorted(contents) if is_lfs_pointer(contents[file])]
    return CanonicalSdist(name, version, sorted(contents), f"{top}.tar.gz", packed.getvalue(), pointers)


def unpack(sdist: IO[bytes], folder: Path) -> None:
    """Unpack a canonical sdist without its top folder, whose name changes with the version."""
    with tarfile.open(fileobj=sdist) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = folder / member.name.partition("/")[2]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_read(archive, member))
            path.chmod(member.mode)
            os.utime(path, (EPOCH, EPOCH))
