"""Strips symbols from a binary, unless that could change what runs."""

from __future__ import annotations

import struct
import subprocess
from pathlib import Path

_HEADER = struct.Struct("<32xQQ6xHHHH2x")  # of 64-bit ELF: where its two tables are, and their sizes
_SEGMENT = struct.Struct("<IIQQQQQQ")
_LOADED = 1


def _loaded_image(content: bytes) -> list[object] | None:
    """Return all that the loader sees, or None if the file is not as a linker leaves it, like a payload."""
    segments_at, sections_at, segment_size, segments, section_size, sections = _HEADER.unpack_from(content)
    if sections_at + sections * section_size != len(content):
        return None
    image: list[object] = []
    for number in range(segments):
        fields = _SEGMENT.unpack_from(content, segments_at + number * segment_size)
        kind, flags, offset, address, _, size, size_in_memory, _ = fields
        if kind == _LOADED:
            image.append(
                (flags, offset, address, size_in_memory, content[max(offset, _HEADER.size) : offset + size])
            )
    return image


def strip(binary: Path) -> None:
    """Strip a binary, unless that would damage it.

    strip is known to damage files that patchelf has been through, so its result is checked first.
    """
    stripped = binary.with_name(f"{binary.name}.stripped")
    try:
        before = _loaded_image(binary.read_bytes())
        is_done = (
            before and subprocess.run(["strip", "--strip-unneeded", "-o", stripped, binary]).returncode == 0
        )
        is_same = is_done and _loaded_image(stripped.read_bytes()) == before
    except struct.error:
        is_same = False
    if is_same:
        binary.write_bytes(stripped.read_bytes())
    else:
        print(f"note: {binary.name} is left as it is, since stripping could damage it")
    stripped.unlink(missing_ok=True)
