"""Source distributions: in one canonical form, so that the same files always give the same bytes."""

from __future__ import annotations

import gzip
import io
import os
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelyard.errors import WheelyardError

EPOCH = 315532800  # 1980, the earliest time that a wheel can hold
MAX_UNPACKED_BYTES = 20 * 10**9


@dataclass(frozen=True)
class Sdist:
    name: str
    version: str
    files: list[str]  # relative to its top folder


def _refuse(why: str) -> WheelyardError:
    return WheelyardError(f"the sdist {why}", "Check what the build backend packs.")


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each file by its path under the top folder. A link stands for the file that it leads to."""
    by_name = {posixpath.normpath(member.name): member for member in archive}
    if len({name.split("/")[0] for name in by_name}) != 1:
        raise _refuse("does not have exactly one top folder")
    if sum(member.size for member in by_name.values()) > MAX_UNPACKED_BYTES:
        raise _refuse(f"unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")

    def resolve(name: str, depth: int) -> Iterator[tuple[str, tarfile.TarInfo]]:
        member = by_name.get(name)
        if depth > 8 or (member and member.isdev()):
            raise _refuse(f"has a member that is a device or a loop of links: {name}")
        if member and member.isfile():
            yield "", member
        elif member and not member.isdir():
            target = posixpath.normpath(
                posixpath.join(posixpath.dirname(name) * member.issym(), member.linkname)
            )
            if not (found := list(resolve(target, depth + 1))):
                raise _refuse(f"has a link that leads outside it: {name} -> {member.linkname}")
            yield from found
        elif depth:
            for inner in (
                each for each in by_name if each.startswith(f"{name}/") and not by_name[each].isdir()
            ):
                yield from ((inner[len(name) :] + rest, file) for rest, file in resolve(inner, depth + 1))

    for name in by_name:
        if name.startswith(("/", "../")) or name == "..":
            raise _refuse(f"has a member outside its folder: {name}")
        yield from ((name.partition("/")[2] + rest, file) for rest, file in resolve(name, 0))


def _read(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    return stream.read() if stream else b""


def _header(metadata: bytes, name: str) -> str:
    if not (
        found := re.search(rf"(?m)^{name}: *([\w.!+-]+)\s*$", metadata.decode(errors="replace"), re.ASCII)
    ):
        raise _refuse(f"has no valid {name} in its PKG-INFO")
    return found[1]


def normalize(built: Path, folder: Path, stamp: Callable[[str], str]) -> Sdist:
    """Write `built` into `folder` in the canonical form, with its version passed through `stamp`."""
    try:
        with tarfile.open(built) as archive:
            members = dict(_members(archive))
            contents = {name: _read(archive, member) for name, member in members.items()}
    except (tarfile.TarError, EOFError, gzip.BadGzipFile) as error:
        raise _refuse(f"cannot be read: {error}") from error
    name, original = (_header(contents.get("PKG-INFO", b""), header) for header in ("Name", "Version"))
    version = stamp(original)
    for file, key in (("PKG-INFO", rb"Version: *"), ("pyproject.toml", rb"version *= *[\"']")):
        if file in contents:
            pattern = rb"(?m)^(%b)%b" % (key, re.escape(original).encode())
            contents[file] = re.sub(pattern, rb"\g<1>" + version.encode(), contents[file], count=1)
    top = f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}"
    with (
        gzip.GzipFile(folder / f"{top}.tar.gz", "wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as output,
    ):
        for file in sorted(contents):
            member = tarfile.TarInfo(f"{top}/{file}")
            member.size, member.mtime = len(contents[file]), EPOCH
            member.mode = 0o755 if members[file].mode & 0o100 else 0o644
            output.addfile(member, io.BytesIO(contents[file]))
    return Sdist(name, version, sorted(contents))


def unpack(sdist: Path, folder: Path) -> None:
    """Unpack a canonical sdist without its top folder, whose name changes with the version."""
    with tarfile.open(sdist) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = folder / member.name.partition("/")[2]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_read(archive, member))
            path.chmod(member.mode)
            os.utime(path, (EPOCH, EPOCH))
