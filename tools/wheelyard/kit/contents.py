"""What a kit knows: the inputs of the two steps that try its wheel, and what the build reported.

It is pickled, since the very code that reads it travels with it. A path in it is relative to the kit.
"""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from wheelyard.results.evidence import Observed, Source, SuiteScope
from wheelyard.results.report import TargetResult
from wheelyard.run.steps.imports import ImportInputs
from wheelyard.run.steps.test import TestInputs

CONTENTS_FILE = "contents.pickle"
IMPORT_ENVIRONMENT, TEST_ENVIRONMENT = "import-environment", "test-environment"
_PROTOCOL = 5  # which every supported Python reads


@dataclass(frozen=True)
class Contents:
    built: TargetResult
    packed: Observed  # the evidence of the build, and of the run that packed the kit
    source: Source | None
    scope: SuiteScope
    imports: ImportInputs
    tests: TestInputs
    # By environment, the requirements that a thin kit leaves to the machine.
    left_out: dict[str, tuple[str, ...]]


def encode_contents(contents: Contents) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, PurePath):
                return None
            assert not value.is_absolute(), f"{value} is a path of this machine"
            return str(value)

    stream = io.BytesIO()
    Pickler(stream, _PROTOCOL).dump(contents)
    return stream.getvalue()


def read_contents(top: Path) -> Contents:
    """`top` is where the kit is unpacked."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Path:
            return top / str(name)

    with (top / CONTENTS_FILE).open("rb") as stream:
        contents: Contents = Unpickler(stream).load()
    return contents
