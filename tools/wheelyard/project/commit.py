"""The files of a commit, and whether a file on disk has the same content.

The contents are compared by their hashes. `git status` is not asked, since the index, a filter or a
submodule's settings can each make it overlook an edit.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from wheelyard.base.files import blocks
from wheelyard.base.git import GitFailed, git, git_names

FILE_MODE, PROGRAM_MODE, LINK_MODE, SUBMODULE_MODE = "100644", "100755", "120000", "160000"
_AS_STORED = {"GIT_NO_REPLACE_OBJECTS": "1"}
_SHA1_DIGITS = 40


class CommittedFile(NamedTuple):
    mode: str
    object_id: str


def committed_files(repository: Path, commit: str) -> dict[str, CommittedFile]:
    """Return a commit's files and submodules by path. It is empty if the repository lacks the commit."""
    try:
        listed = git(repository, "ls-tree", "-r", "-z", "--full-tree", commit, env=_AS_STORED)
    except GitFailed:
        return {}
    files = {}
    for entry in listed.split("\0")[:-1]:
        fields, _, name = entry.partition("\t")
        mode, _kind, object_id = fields.split()
        files[name] = CommittedFile(mode, object_id)
    return files


def _blob_id(content: Iterator[bytes], size: int, like: str) -> str:
    """Hash content as git does, with the algorithm that made the id `like`."""
    digest = hashlib.new("sha1" if len(like) == _SHA1_DIGITS else "sha256", b"blob %d\0" % size)
    for block in content:
        digest.update(block)
    return digest.hexdigest()


def is_same_link(target: str, committed: CommittedFile) -> bool:
    content = os.fsencode(target)
    return _blob_id(iter([content]), len(content), committed.object_id) == committed.object_id


def has_same_bytes(path: Path, sha256: str, committed: CommittedFile) -> bool:
    """Return whether the file holds exactly the committed bytes, and these have the digest `sha256`."""
    seen = hashlib.sha256()

    def watched(content: Iterator[bytes]) -> Iterator[bytes]:
        for block in content:
            seen.update(block)
            yield block

    with path.open("rb") as stream:
        blob_id = _blob_id(watched(blocks(stream)), os.fstat(stream.fileno()).st_size, committed.object_id)
    return blob_id == committed.object_id and seen.hexdigest() == sha256


def converted_checkouts(repository: Path, files: dict[str, tuple[str, CommittedFile]]) -> set[str]:
    """Return the files that differ from the commit only as a checkout makes them differ.

    `files` has the SHA-256 digest of each file on disk. git's own conversions count, such as that of line
    endings, and so does a Git LFS object with the committed digest. Another filter can hide anything.
    """
    names = [name for name in files if "\n" not in name and not name.startswith('"')]
    if not names:
        return set()
    answer = git_names(repository, "check-attr", "-z", "--stdin", "filter", stdin="\0".join(names))
    filters = dict(zip(answer[0::3], answer[2::3], strict=True))

    same = set()
    unfiltered = [name for name in names if filters[name] in ("unspecified", "unset")]
    converted = git(repository, "hash-object", "--stdin-paths", stdin="\n".join(unfiltered)).split()
    for name, object_id in zip(unfiltered, converted, strict=True):
        if object_id == files[name][1].object_id:
            same.add(name)
    for name in (name for name in names if filters[name] == "lfs"):
        sha256, committed = files[name]
        if f"\noid sha256:{sha256}\n" in git(repository, "cat-file", "blob", committed.object_id):
            same.add(name)
    return same
