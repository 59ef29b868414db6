"""Reads the safetensors format: the length of a JSON header, the header, and the tensors' bytes."""

from __future__ import annotations

import functools
import json
import math
import os
import struct
from typing import Any, NamedTuple

from felloe import fs
from felloe._core import Tensor, from_bytes
from felloe._dtypes import dtype_number
from felloe.errors import DataLossError, UnimplementedError

# The format's own limit.
MAX_HEADER_BYTES = 100_000_000
_MAX_RANK = 16


class _StoredType(NamedTuple):
    width: int
    dtype: str  # What it becomes.
    code: str = ""  # For a type that is looked up in a table, its code in the `struct` module.


_TYPES = {
    "BOOL": _StoredType(1, "bool"),
    "U8": _StoredType(1, "int32"),
    "I8": _StoredType(1, "int32", "b"),
    "U16": _StoredType(2, "int32"),
    "I16": _StoredType(2, "int32", "h"),
    "U32": _StoredType(4, "int64"),
    "I32": _StoredType(4, "int32"),
    "I64": _StoredType(8, "int64"),
    "F16": _StoredType(2, "float32", "e"),
    "BF16": _StoredType(2, "float32"),
    "F32": _StoredType(4, "float32"),
    "F64": _StoredType(8, "float64"),
}
_WIDTHS = {"bool": 1, "int32": 4, "int64": 8, "float32": 4, "float64": 8}


class _Entry(NamedTuple):
    start: int
    end: int
    name: str
    stored: _StoredType
    shape: list[int]


class _Damage(Exception):
    """Says what is wrong with a file."""


def _are_counts(values: object) -> bool:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < 2**60 for value in values)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise _Damage("its header repeats a name")
    return entries


def _parse_entry(name: str, fields: Any) -> _Entry:
    if not isinstance(fields, dict) or not isinstance(fields.get("dtype"), str):
        raise _Damage(f"the entry of {name!r} has no dtype")
    shape, offsets = fields.get("shape", ()), fields.get("data_offsets", ())
    if not _are_counts(shape) or not _are_counts(offsets) or len(offsets) != 2:
        raise _Damage(f"the shape or the offsets of {name!r} are malformed")
    if fields["dtype"] not in _TYPES or len(shape) > _MAX_RANK:
        raise UnimplementedError(
            f"{name!r} has dtype {fields['dtype']} and {len(shape)} axes; convert it to one of "
            f"{', '.join(_TYPES)} with at most {_MAX_RANK} axes"
        )
    stored = _TYPES[fields["dtype"]]
    if math.prod(shape) * stored.width != offsets[1] - offsets[0] or math.prod(filter(None, shape)) >= 2**60:
        raise _Damage(
            f"{name!r} has {offsets[1] - offsets[0]} bytes, which does not fit shape {tuple(shape)}"
        )
    return _Entry(offsets[0], offsets[1], name, stored, shape)


def _read_header(file: fs.File, size: int) -> tuple[list[_Entry], int]:
    """Return the entries, and the offset of the data that they describe."""
    length = int.from_bytes(file.read(0, 8), "little")
    if length > min(size - 8, MAX_HEADER_BYTES):
        raise _Damage(f"its header would have {length} bytes, in a file of {size}")
    try:
        header = json.loads(file.read(8, length).decode(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        raise _Damage("its header is not JSON") from None
    if not isinstance(header, dict):
        raise _Damage("its header is not a JSON object")
    entries = [_parse_entry(name, fields) for name, fields in header.items() if name != "__metadata__"]
    # The tensors must tile the data exactly, so a header cannot ask for more memory than the file warrants.
    covered = 0
    for entry in sorted(entries):
        if entry.start != covered:
            raise _Damage(f"{entry.name!r} overlaps another tensor, or follows a gap")
        covered = entry.end
    if covered != size - 8 - length:
        raise _Damage(f"its tensors need {covered} bytes, but it has {size - 8 - length}")
    return entries, 8 + length


@functools.cache
def _values_by_bits(stored: _StoredType) -> bytes:
    """Return every value of a narrow type, widened, in the order of its bit patterns."""
    count = 256**stored.width
    patterns = b"".join(bits.to_bytes(stored.width, "little") for bits in range(count))
    values = struct.unpack(f"<{count}{stored.code}", patterns)
    return struct.pack(f"<{count}{'f' if stored.dtype == 'float32' else 'i'}", *values)


def _decode(content: bytes, entry: _Entry, device: str) -> Tensor:
    stored = entry.stored
    width = _WIDTHS[stored.dtype]
    if stored.width == width:
        return from_bytes(content, dtype_number(stored.dtype), entry.shape, device)
    # A bfloat16 is the upper half of a float32. Other types become the low bytes of an unsigned number.
    first = width - stored.width if stored is _TYPES["BF16"] else 0
    wide = bytearray(len(content) // stored.width * width)
    for byte in range(stored.width):
        wide[first + byte :: width] = content[byte :: stored.width]
    if not stored.code:
        return from_bytes(wide, dtype_number(stored.dtype), entry.shape, device)
    table = from_bytes(_values_by_bits(stored), dtype_number(stored.dtype), [256**stored.width], device)
    return table[from_bytes(wide, dtype_number("int32"), entry.shape, device)]


def load_safetensors(uri: fs.Uri, device: str = "cpu") -> dict[str, Tensor]:
    """Read a .safetensors file into a dictionary of tensors.

    16-bit floats are widened to float32, and narrow or unsigned integers to int32 or int64.
    """
    tensors = {}
    try:
        with fs.File(uri) as file:
            entries, data_offset = _read_header(file, fs.stat(uri).size)
            for entry in entries:
                content = file.read(data_offset + entry.start, entry.end - entry.start)
                if len(content) < entry.end - entry.start:
                    raise _Damage("it ends early")
                tensors[entry.name] = _decode(content, entry, device)
    except _Damage as damage:
        raise DataLossError(
            f"'{os.fsdecode(uri)}' is not a safetensors file, or is damaged: {damage}; "
            "download or save it again"
        ) from None
    return tensors
