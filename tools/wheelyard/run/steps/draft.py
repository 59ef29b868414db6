"""A draft's wheel: built straight from the files, or the last wheel with its edited Python files replaced.

The key holds Python files by name alone. A stored draft serves as long as each one that has changed went
into the wheel as it was, or is a test, and was not otherwise seen in the build.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import posixpath
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelyard.base.metadata import read_wheel_metadata
from wheelyard.base.text import abridged, valid_unicode
from wheelyard.project.history import History
from wheelyard.project.sources import Snapshot, digest_of_signature
from wheelyard.run.steps.build import (
    BuildInputs,
    BuiltWheel,
    call_backend,
    has_native_sources,
    put_checkout,
    take_wheel,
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
    tests: frozenset[str] = unkeyed()  # `why_outdated` looks at these
    git_history: History | None = unkeyed()  # a draft may have the version of an earlier commit


@dataclass(frozen=True)
class Draft:
    built: BuiltWheel
    name: str
    version: str
    has_native_sources: bool
    python_files: dict[str, str]  # with what they were
    copies: dict[str, str]  # those that went into the wheel as they were, with their names there


@dataclass(frozen=True, kw_only=True)
class PatchInputs:
    wheel: File
    members: Mapping[str, File]


def is_python(name: str) -> bool:
    return name.endswith((".py", ".pyi")) and name == valid_unicode(name)


def _find_copies(python_files: Mapping[str, str], wheel: Path) -> dict[str, str]:
    """Files of one name and content are told apart by their folders, or else count as not copied."""
    alike: dict[tuple[str, str | None], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name, signature in python_files.items():
        alike[posixpath.basename(name), digest_of_signature(signature)][0].append(name)
    with zipfile.ZipFile(wheel) as archive:
        for member in filter(is_python, archive.namelist()):
            alike[posixpath.basename(member), hashlib.sha256(archive.read(member)).hexdigest()][1].append(
                member
            )
    copies: dict[str, str] = {}
    for names, members in alike.values():
        pairs = [(name, member) for name in names for member in members]
        if len(pairs) > 1:
            pairs = [(name, member) for name, member in pairs if f"/{name}".endswith(f"/{member}")]
        if len(dict(pairs)) == len({member for _, member in pairs}) == len(pairs) == len(members):
            copies |= {name: member for name, member in pairs if ".data/" not in member}
    return copies


def describe_draft(inputs: DraftInputs, built: BuiltWheel, name: str, version: str) -> Draft:
    listing = inputs.source.listing
    python_files = {each: listing[each] for each in sorted(inputs.source.by_name_only)}
    copies = _find_copies(python_files, built.file.path)
    return Draft(built, name, version, has_native_sources(listing), python_files, copies)


def edits_of(inputs: DraftInputs, draft: Draft) -> list[str]:
    return [name for name, was in draft.python_files.items() if inputs.source.listing[name] != was]


def _why_outdated(inputs: DraftInputs, draft: Draft) -> str | None:
    with zipfile.ZipFile(draft.built.file.path) as archive:
        packed = set(map(posixpath.basename, archive.namelist()))

    def needs_backend(name: str) -> bool:
        file = posixpath.basename(name)
        if file.partition(".")[0] in draft.built.used_modules or not digest_of_signature(
            inputs.source.listing[name]
        ):
            return True
        return name not in draft.copies and (name not in inputs.tests or file in packed - {"__init__.py"})

    changed = list(filter(needs_backend, edits_of(inputs, draft)))
    return f"source changed: {abridged(changed, 3)}" if changed else None


def _build(inputs: DraftInputs, sandbox: StepSandbox) -> Draft:
    # Where it can, the package lies as an sdist would, so that both kinds of build share compiled objects.
    alone = inputs.source.below(inputs.package) if inputs.git_history is None else None
    put_checkout("src", alone or inputs.source, inputs, sandbox)
    findings = call_backend(
        "wheel", "src" if alone else f"src/{inputs.package}", inputs, sandbox, drafts=True
    )
    built = take_wheel(inputs, sandbox, findings, version=None)
    metadata = read_wheel_metadata(built.file.path)
    return describe_draft(inputs, built, metadata.name, metadata.version)


def _patch(inputs: PatchInputs, sandbox: StepSandbox) -> RepairedWheel:
    patched = sandbox.new_file(inputs.wheel.name, b"")
    contents = {member: file.read_checked() for member, file in inputs.members.items()}
    with zipfile.ZipFile(inputs.wheel.path) as old, zipfile.ZipFile(patched.path, "w") as new:
        for member in old.infolist():
            content = contents[member.filename] if member.filename in contents else old.read(member)
            if member.filename.endswith(".dist-info/RECORD"):
                content = _record_with(content, contents)
            new.writestr(member, content, zipfile.ZIP_STORED)
    return RepairedWheel(patched, [])


def _record_with(record: bytes, contents: Mapping[str, bytes]) -> bytes:
    rows = {row[0]: row for row in csv.reader(record.decode().splitlines()) if row}
    for name, content in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows[name] = [name, f"sha256={digest}", str(len(content))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows.values())
    return text.getvalue().encode()


DRAFT = Step(
    name="draft",
    produce=_build,
    result_type=Draft,
    failure=lambda draft: draft.built.checked.as_error(),
    why_outdated=_why_outdated,
)
PATCH = Step(
    name="patch",
    produce=_patch,
    result_type=RepairedWheel,
    outputs=lambda patched: [patched.file],
    is_reusable=lambda inputs, patched: False,  # it takes a moment, and would fill the cache at each save
)
