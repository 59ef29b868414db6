"""AMD's device code: Clang offload bundles, plain and compressed, and the code objects that they hold.

A bundle starts with a table of its entries, so only the first block of a compressed one is unpacked.
"""

from __future__ import annotations

import io
import re
import struct
import zlib

from wheelyard.audit.formats.region import Corrupt, RecordLimit, Region

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"

_MAX_ENTRIES = 256
_TABLE_BYTES = 1 << 15
_COST_OF_UNPACKING = 20  # in entries of an allowance
_ZLIB, _ZSTANDARD = 0, 1
# By version: the sizes that follow the magic number, version and method. An 8-byte hash ends the header.
_SIZES = {1: "<I", 2: "<II", 3: "<QQ"}
_TARGET = r"gfx[0-9a-f]{1,4}(?:(?:-[0-9])?-generic)?(?::[a-z]{1,16}[+-]){0,4}"
_ENTRY_TARGET = re.compile(rf"-({_TARGET}|amdgcnspirv)$")


def read_plain(source: Region, allowance: RecordLimit) -> tuple[set[str], int]:
    """Return the architectures of the bundle at the start of `source`, and its length."""
    return _read_table(source, source.size, allowance)


def _read_table(head: Region, whole_size: int, allowance: RecordLimit) -> tuple[set[str], int]:
    what = "an offload bundle"
    magic, count = head.unpack("<24sQ", 0, what)
    if magic != MAGIC:
        raise Corrupt(f"{what} has no magic number")
    if count > _MAX_ENTRIES:
        raise Corrupt(f"{what} claims {count:,} entries, over the limit of {_MAX_ENTRIES}")
    allowance.spend(count)
    archs = set()
    offset = end = 32
    for _ in range(count):
        start, size, name_size = head.unpack("<QQQ", offset, what)
        if start + size > whole_size or name_size > 1024:
            raise Corrupt(f"{what} is cut short")
        name = head.read(offset + 24, name_size, what).decode(errors="replace")
        offset += 24 + name_size
        end = max(end, offset, start + size)
        if size and (target := _ENTRY_TARGET.search(name)):
            archs.add(target[1])
    return archs, end


def read_compressed(source: Region, allowance: RecordLimit) -> tuple[set[str], int | None]:
    """Return the architectures and the length of a compressed bundle.

    The first version of the format does not record its length.
    """
    what = "a compressed offload bundle"
    allowance.spend(_COST_OF_UNPACKING)
    version, method = source.unpack("<4xHH", 0, what)
    if version not in _SIZES or method not in (_ZLIB, _ZSTANDARD):
        raise Corrupt(f"{what} has version {version} and method {method}, which this wheelyard does not know")
    sizes = source.unpack(_SIZES[version], 8, what)
    length = sizes[0] if version > 1 else None
    header_size = 16 + struct.calcsize(_SIZES[version])
    payload = source.part(header_size, (source.size if length is None else length) - header_size, what)
    head = _unpack_start(payload.peek(0, 1 << 18), method)
    archs, _ = _read_table(Region(io.BytesIO(head), 0, len(head)), sizes[-1], allowance)
    return archs, length


def _unpack_start(packed: bytes, method: int) -> bytes:
    import zstandard

    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(packed, _TABLE_BYTES)
        # Clang's window is the whole bundle. Only the pages of it that are written take memory.
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(packed).read(_TABLE_BYTES)
    except (zlib.error, zstandard.ZstdError, MemoryError) as error:
        raise Corrupt(f"a compressed offload bundle does not unpack ({error})") from error


def code_object_arch(file: Region) -> str | None:
    """Return the architecture that a code object's metadata names."""
    prefix = b"amdgcn-amd-amdhsa--"
    offset = next(file.search(prefix), None)
    if offset is None:
        return None
    target = re.match(_TARGET, file.peek(offset + len(prefix), 64).decode("latin-1"))
    return target[0] if target else None
