"""Searches files for the values of secrets, inside archives too."""

from __future__ import annotations

import base64
import contextlib
import errno
import gzip
import json
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO
from urllib.parse import quote

from wheelyard.base.errors import WheelyardError
from wheelyard.base.files import blocks
from wheelyard.base.text import valid_unicode

# A shorter value, such as `1` or `true`, occurs in every wheel by chance.
SHORTEST_SECRET = 8
# A kit holds a wheel, which may hold a zip file of data.
DEEPEST_ARCHIVE = 3
_ZIP_MAGIC, _GZIP_MAGIC = b"PK\x03\x04", b"\x1f\x8b"
_COMPRESSED_MAGIC = (_GZIP_MAGIC, b"BZh", b"\xfd7zXZ")
_HEAD_BYTES = 512
_DAMAGED = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
)


class LeakedSecret(WheelyardError):
    """A file that is meant to be handed out holds a secret's value."""


def _encodings(value: str) -> Iterator[bytes]:
    """Yield the forms in which a build is likely to write a value."""
    raw = os.fsencode(value)
    yield raw
    for text in (repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, safe="")):
        yield os.fsencode(text)
    yield value.encode("utf-16-le", errors="replace")
    yield value.encode("utf-32-le", errors="replace")
    # Base64 takes three bytes at a time, so the form depends on where in the data the value starts.
    for start in range(3):
        whole_groups = raw[start : start + (len(raw) - start) // 3 * 3]
        yield base64.b64encode(whole_groups)


class SecretScanner:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """Prepare to search for secrets. `secrets` maps each name to its value."""
        self._names = {
            form: name
            for name, value in secrets.items()
            if len(value) >= SHORTEST_SECRET
            for form in _encodings(value)
        }
        self._longest = max(map(len, self._names), default=0)

    @classmethod
    def of_variables(cls, names: Iterable[str]) -> SecretScanner:
        return cls({name: os.environ.get(name, "") for name in names})

    def __bool__(self) -> bool:
        return bool(self._names)

    def check_file(self, path: Path, shown_as: str | None = None) -> None:
        """Raise `LeakedSecret` if the file, or anything in it, holds a secret."""
        if self._names:
            with path.open("rb") as stream:
                self._check(stream, shown_as or path.name, depth=0)

    def check_text(self, text: str, shown_as: str) -> None:
        self._check_blocks([text.encode(errors="replace")], shown_as)

    def _check_blocks(self, content: Iterable[bytes], place: str) -> None:
        carried = b""
        for block in content:
            window = carried + block
            for form, name in self._names.items():
                if form in window:
                    raise LeakedSecret(
                        f"{valid_unicode(place)} contains the value of the secret {name}",
                        "Keep the build from recording it. If it is no secret, set it in `build.env`.",
                    )
            carried = window[-self._longest :]

    def _check(self, stream: IO[bytes], place: str, depth: int) -> None:
        head = stream.read(_HEAD_BYTES)
        is_archive = head.startswith((_ZIP_MAGIC, *_COMPRESSED_MAGIC)) or head[257:262] == b"ustar"
        if not is_archive or depth > DEEPEST_ARCHIVE:
            self._check_blocks(_chained(head, stream), place)
            return
        with contextlib.ExitStack() as stack:
            if depth:  # a member of an archive cannot be read twice
                copy = stack.enter_context(tempfile.TemporaryFile())
                copy.write(head)
                shutil.copyfileobj(stream, copy)
                stream = copy
            # What only looks like an archive is searched as it is, and so are an archive's own names.
            with _unless_damaged():
                for name, member in _members(stream):
                    self._check(member, f"{name} in {place}", depth + 1)
            stream.seek(0)
            self._check_blocks(blocks(stream), place)


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    """Stop reading a damaged archive. An error of the disk is raised, so that no search is skipped."""
    try:
        yield
    except _DAMAGED:
        pass
    except OSError as error:
        if error.errno not in (None, errno.EINVAL):  # a bad compressed stream, or a bad offset
            raise


def _chained(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    yield head
    yield from blocks(stream)


def _members(stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    stream.seek(0)
    magic = stream.read(len(_ZIP_MAGIC))
    stream.seek(0)
    if magic == _ZIP_MAGIC:
        with zipfile.ZipFile(stream) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    yield entry.filename, member
    elif tarfile.is_tarfile(stream):
        stream.seek(0)
        with tarfile.open(fileobj=stream) as tar:
            for header in filter(tarfile.TarInfo.isfile, tar):
                content = tar.extractfile(header)
                assert content
                yield header.name, content
    elif magic.startswith(_GZIP_MAGIC):
        stream.seek(0)
        with gzip.open(stream) as inflated:
            yield "the compressed data", inflated  # type: ignore[misc]
