"""Reads what the compiler wrappers noted of the flags that shape the machine code."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..messages.jobs import CODE_FLAGS_FILE
from .answers import report

# Build systems compile these to learn about the compiler, and no wheel gets their code.
_PROBE = re.compile(r"/CMakeFiles/|/Modules/CMake|/meson-private/|/conftest\.\w+$")
# Every other `-m` flag is taken to need a newer processor. At worst that costs a sample of tests.
_HARMLESS = re.compile(
    r"-m(32|64|no-.*|tune=.*|fpmath=.*|cmodel=.*|tls-.*|abi=.*|sse2?|mmx|fxsr|llvm|.*-endian|.*frame-pointer"
    r"|outline-atomics|branch-protection.*|axrregcount.*|arch=(x86-64|nocona|armv8-a))"
)
_RUST_FLAG = re.compile(r"target-(?:cpu|feature)=\S+")


def report_code_flags(work: Path) -> None:
    path = work / CODE_FLAGS_FILE
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    levels, flags = set(), set(_RUST_FLAG.findall(os.environ.get("RUSTFLAGS", "")))
    for line in lines:
        level, _, rest = line.partition("\t")
        machine, _, source = rest.partition("\t")
        if source and not _PROBE.search(source):
            levels.add(level)
            flags.update(flag for flag in machine.split() if not _HARMLESS.fullmatch(flag))
    report(work, unoptimised=levels == {"-O0"}, processor_flags=sorted(flags))
