"""A draft's wheel: built straight from the files, or the last wheel with its edited Python files replaced.

The key holds Python files by name alone. A stored draft serves as long as each Python file that has changed
was either never opened by the build, or opened only to be copied into the wheel.
"""

from __future__ import annotations

import copy
import dataclasses
import posixpath
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from installer.records import RecordEntry, parse_record_file

from wheelyard.base.files import blocks, sha256_blocks
from wheelyard.base.metadata import read_wheel_metadata
from wheelyard.base.text import abridged
from wheelyard.inside.messages.jobs import ARTIFACTS_FOLDER
from wheelyard.inside.record import record_entry, record_file
from wheelyard.project.history import History
from wheelyard.project.sdists import is_python
from wheelyard.project.sources import Snapshot, digest_of_signature
from wheelyard.run.steps import code
from wheelyard.run.steps.backend import Reads, SourceLayout
from wheelyard.run.steps.build import (
    BuildInputs,
    BuiltWheel,
    Sdist,
    build_wheel,
    has_native_sources,
    put_checkout,
)
from wheelyard.run.steps.files import File
from wheelyard.run.steps.repair import RepairedWheel
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import Step, unkeyed


@dataclass(frozen=True, kw_only=True)
class DraftInputs(BuildInputs):
    source: Snapshot
    package: str  # its folder among the sources
    shares_cxx: bool
    git_history: History | None = unkeyed()  # a draft may have the version of an earlier commit

    def put_sources(self, sandbox: StepSandbox) -> SourceLayout:
        # If it can, the package lies as an sdist would, so that both kinds of build share compiled objects.
        alone = self.source.below(self.package) if self.git_history is None else None
        put_checkout("src", alone or self.source, self, sandbox)
        if alone:
            return SourceLayout("src", prefix=f"{self.package}/".lstrip("/"))
        return SourceLayout(f"src/{self.package}")

    def files_keyed_by_name(self) -> dict[str, str]:
        return {name: self.source.listing[name] for name in sorted(self.source.by_name_only)}


@dataclass(frozen=True)
class Draft:
    built: BuiltWheel
    name: str
    version: str
    has_native_sources: bool
    python_files: dict[str, str]  # with what they were
    copies: dict[str, str]  # those that went into the wheel as they were, with their names there
    used: list[str]  # those that the build did more with than copy


@dataclass(frozen=True, kw_only=True)
class PatchInputs:
    repaired: RepairedWheel
    members: Mapping[str, File]


def _python_members(wheel: Path) -> dict[str, str]:
    """Return the SHA-256 digest of each Python file in a wheel."""
    digests = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in filter(is_python, archive.namelist()):
            with archive.open(member) as stream:
                digests[member] = sha256_blocks(blocks(stream))
    return digests


def _find_copies(files: Mapping[str, str | None], members: Mapping[str, str]) -> dict[str, str]:
    """Map source files to the wheel's members of the same base name and digest.

    Where several are alike, their directories must tell them apart. Otherwise none counts as a copy.
    """
    alike: dict[tuple[str, str | None], tuple[list[str], set[str]]] = defaultdict(lambda: ([], set()))
    for name, digest in files.items():
        alike[posixpath.basename(name), digest][0].append(name)
    for member, digest in members.items():
        alike[posixpath.basename(member), digest][1].add(member)
    copies: dict[str, str] = {}
    for names, candidates in alike.values():
        if len(names) == len(candidates) == 1:
            pairs = [(names[0], min(candidates))]
        else:
            pairs = [(name, ending) for name in names for ending in _endings(name) if ending in candidates]
        if len(dict(pairs)) == len({member for _, member in pairs}) == len(pairs) == len(candidates):
            copies |= {name: member for name, member in pairs if ".data/" not in member}
    return copies


def _endings(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _describe(inputs: DraftInputs, built: BuiltWheel, reads: Reads, name: str, version: str) -> Draft:
    python_files = inputs.files_keyed_by_name()
    digests = {file: digest_of_signature(signature) for file, signature in python_files.items()}
    members = _python_members(built.file.path)
    copies = _find_copies({file: digests[file] for file in reads.once if file in digests}, members)
    # A hard link brings a file into the wheel without opening it, and a symbolic link may lead anywhere.
    unexplained = {None, *(members[member] for member in members.keys() - copies.values())}
    opened = {*reads.once, *reads.used}
    used = [file for file in python_files if file in opened or digests[file] in unexplained]
    used = [file for file in used if file not in copies]
    return Draft(built, name, version, has_native_sources(inputs.source.listing), python_files, copies, used)


def describe_draft(inputs: DraftInputs, built: BuiltWheel, sdist: Sdist) -> Draft:
    """Describe a full run's wheel as a draft. A file was only copied if both builds only copied it."""
    prefix = f"{inputs.package}/".lstrip("/")
    once = {prefix + name for name in built.reads.once}.intersection(sdist.reads.once)
    used = {*sdist.reads.used, *(prefix + name for name in built.reads.used)}
    return _describe(
        inputs, built, Reads(tuple(sorted(once)), tuple(sorted(used))), sdist.name, sdist.version
    )


def edits_of(inputs: DraftInputs, draft: Draft) -> list[str]:
    return [name for name, was in draft.python_files.items() if inputs.source.listing[name] != was]


def _why_outdated(inputs: DraftInputs, draft: Draft) -> str | None:
    used, listing = set(draft.used), inputs.source.listing
    changed = [
        name
        for name in edits_of(inputs, draft)
        if name in used or not _is_same_kind(draft.python_files[name], listing[name])
    ]
    return f"source changed: {abridged(changed, 3)}" if changed else None


def _is_same_kind(old: str, new: str) -> bool:
    """Return whether two signatures are of regular files with the same mode."""
    old_digest, new_digest = digest_of_signature(old), digest_of_signature(new)
    if old_digest is None or new_digest is None:
        return False
    return old.removesuffix(old_digest) == new.removesuffix(new_digest)


def _build(inputs: DraftInputs, sandbox: StepSandbox) -> Draft:
    built = build_wheel(inputs, sandbox, version=None)
    metadata = read_wheel_metadata(built.file.path)
    return _describe(inputs, built, built.reads, metadata.name, metadata.version)


def _patch(inputs: PatchInputs, sandbox: StepSandbox) -> RepairedWheel:
    wheel = inputs.repaired.file
    patched = sandbox.new_file(wheel.name, b"")
    contents = {member: file.read_checked() for member, file in inputs.members.items()}
    with zipfile.ZipFile(wheel.path) as old, zipfile.ZipFile(patched.path, "w") as new:
        for member in old.infolist():
            stored = copy.copy(member)
            stored.compress_type = zipfile.ZIP_STORED
            if member.filename in contents:
                new.writestr(stored, contents[member.filename])
            elif member.filename.endswith(".dist-info/RECORD"):
                new.writestr(stored, _record_with(member.filename, old.read(member), contents))
            else:
                with old.open(member) as source, new.open(stored, "w") as destination:
                    shutil.copyfileobj(source, destination)
    artifacts = []
    for artifact in inputs.repaired.artifacts:
        edited = inputs.members.get(artifact.name.removeprefix(f"{ARTIFACTS_FOLDER}/"))
        artifacts.append(sandbox.new_file(artifact.name, b""))
        (edited or artifact).write_to(artifacts[-1].path)
    return dataclasses.replace(inputs.repaired, file=patched, artifacts=artifacts)


def _record_with(own_name: str, record: bytes, contents: Mapping[str, bytes]) -> bytes:
    """Return the RECORD with new rows for the members that have new contents."""
    entries = {
        row[0]: RecordEntry.from_elements(*row) for row in parse_record_file(record.decode().splitlines())
    }
    entries |= {name: record_entry(name, [content]) for name, content in contents.items()}
    return record_file(own_name, (entry for name, entry in entries.items() if name != own_name))


DRAFT = Step(
    name="draft",
    produce=_build,
    result_type=Draft,
    code=code.DRAFT,
    failure=lambda draft: draft.built.checked.as_error(),
    why_outdated=_why_outdated,
)
PATCH = Step(
    name="patch",
    produce=_patch,
    result_type=RepairedWheel,
    code=code.PATCH,
    outputs=lambda patched: [patched.file, *patched.artifacts],
    is_reusable=lambda inputs, patched: False,  # it takes a moment, and would fill the cache at each save
)
