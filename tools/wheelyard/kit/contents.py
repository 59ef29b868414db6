"""What a kit knows: the inputs of the two steps that check its wheel, and what was known of the wheel before.

It is plain JSON. A path in it is relative to the kit.
"""

from __future__ import annotations

import dataclasses
import json
import typing
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec

from wheelyard.results.evidence import Source, SuiteScope
from wheelyard.results.report import TargetResult
from wheelyard.run.steps.files import File
from wheelyard.run.steps.imports import ImportInputs
from wheelyard.run.steps.step import SandboxInputs
from wheelyard.run.steps.test import TestInputs

CONTENTS_FILE = "contents.json"
# The directories that the steps' inputs name in `trees`.
IMPORT_ENVIRONMENT, TEST_ENVIRONMENT = "import-environment", "test-environment"
# A kit has no engine that could make these, so it carries them ready made.
_MADE_BY_STEPS = ("environment", "tools", "programs", "downloads")
_Inputs = TypeVar("_Inputs", bound=SandboxInputs)


@dataclass(frozen=True)
class Contents:
    built: TargetResult  # with the evidence of the build, and of the checks that ran when the kit was packed
    source: Source | None
    scope: SuiteScope
    imports: ImportInputs
    tests: TestInputs
    # By environment, the requirements that a thin kit leaves to the machine.
    left_out: dict[str, tuple[str, ...]]


def _plain(value: object) -> object:
    if isinstance(value, File):
        return [value.name, _plain(value.path)]
    if isinstance(value, PurePath) and not value.is_absolute():
        return str(value)
    raise TypeError(f"{value!r} cannot go in a kit")


def _fields_of(value: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(value) if field.name not in _MADE_BY_STEPS)
    return {name: getattr(value, name) for name in names}


def encode_contents(contents: Contents) -> bytes:
    fields = _fields_of(contents) | {
        "imports": _fields_of(contents.imports),
        "tests": _fields_of(contents.tests),
    }
    # Python's own encoder, since a file name need not be valid Unicode.
    return json.dumps(msgspec.to_builtins(fields, enc_hook=_plain)).encode()


def read_contents(top: Path) -> Contents:
    """Read the contents of the kit that is unpacked at `top`."""

    def locate(kind: type, stored: Any) -> File | Path:
        return File(stored[0], top / stored[1]) if kind is File else top / str(stored)

    def read_inputs(kind: type[_Inputs], stored: dict[str, Any]) -> _Inputs:
        types = typing.get_type_hints(kind, localns=dict.fromkeys(("Environment", "PrefixInputs"), object))
        return kind(
            **{name: msgspec.convert(value, types[name], dec_hook=locate) for name, value in stored.items()}
        )

    fields = json.loads((top / CONTENTS_FILE).read_bytes())
    return Contents(
        built=msgspec.convert(fields["built"], TargetResult),
        source=msgspec.convert(fields["source"], Source) if fields["source"] else None,
        scope=msgspec.convert(fields["scope"], SuiteScope),
        imports=read_inputs(ImportInputs, fields["imports"]),
        tests=read_inputs(TestInputs, fields["tests"]),
        left_out={name: tuple(wanted) for name, wanted in fields["left_out"].items()},
    )
