"""NVIDIA's device code: fat binaries, and the cubin and PTX files that they hold.

A fat binary is a 16-byte header and a run of entries. An entry's own header names its architecture and is
never compressed, so nothing needs to be unpacked.
"""

from __future__ import annotations

import re

from wheelyard.audit.formats import elf
from wheelyard.audit.formats.region import Corrupt, RecordLimit, Region

MAGIC = bytes.fromhex("50ed55ba01001000")  # with the version and the header's size

_PTX, _CUBIN = 1, 2
_ENTRY = "<H2xIQ12xI8xQ"  # kind, size of the header, size of the payload, architecture, flags
_SMALLEST_HEADER = 48
_COMPRESSED, _ZSTANDARD, _OBFUSCATED = 0xF000, 0x8000, 0x10000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}  # for one GPU only; for one family
_ZSTANDARD_MAGIC = bytes.fromhex("28b52ffd")
_OS_ABI_SINCE_BLACKWELL = 0x41


def read_container(source: Region, allowance: RecordLimit) -> tuple[set[str], int]:
    """Return the architectures of the fat binary at the start of `source`, and its length."""
    magic, size = source.unpack("<8sQ", 0, "a fat binary")
    if magic != MAGIC:
        raise Corrupt("a fat binary has no magic number")
    entries = source.part(16, size, "a fat binary")
    archs = set()
    offset = 0
    while offset < entries.size:
        allowance.spend()
        kind, header_size, payload_size, number, flags = entries.unpack(
            _ENTRY, offset, "a fat binary's entry"
        )
        if header_size < _SMALLEST_HEADER:
            raise Corrupt("a fat binary's entry has no header")
        payload = entries.part(offset + header_size, payload_size, "a fat binary's entry")
        offset += header_size + payload_size
        # Other kinds, such as link-time IR, are inputs of a linker and run on no GPU.
        if kind in (_PTX, _CUBIN) and payload_size:
            _check_entry(kind, number, flags, payload)
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            archs.add(f"{'compute' if kind == _PTX else 'sm'}_{number}{suffix}")
    return archs, 16 + size


def _check_entry(kind: int, number: int, flags: int, payload: Region) -> None:
    if not 10 <= number < 1000:
        raise Corrupt(f"a fat binary names the architecture {number}")
    if flags & _OBFUSCATED:
        return
    if flags & _ZSTANDARD and payload.peek(0, 4) != _ZSTANDARD_MAGIC:
        raise Corrupt(f"the compressed code for sm_{number} is damaged")
    if kind == _CUBIN and not flags & _COMPRESSED and payload.peek(0, 4) != elf.MAGIC:
        raise Corrupt(f"the machine code for sm_{number} is damaged")


def cubin_arch(file: Region, header: elf.Header) -> str:
    is_new = header.os_abi == _OS_ABI_SINCE_BLACKWELL
    number = (header.flags >> 8 if is_new else header.flags) & 0xFF
    if number < 10:
        raise Corrupt(f"the cubin names the architecture {number}")
    if not is_new:
        return f"sm_{number}{'a' if header.flags & 0x800 else ''}"
    # Newer cubins keep the suffix out of their flags, but carry the assembler's arguments in a note.
    for offset in file.search(b"-arch sm_"):
        if named := re.match(rb"-arch (sm_%d[af]?)\b" % number, file.peek(offset, 16)):
            return named[1].decode()
        break
    return f"sm_{number}"


def ptx_arch(file: Region) -> str | None:
    target = re.search(
        rb"^\s{0,8}\.target\s+sm_([1-9][0-9]{1,2}[af]?)\b", file.peek(0, 1 << 14), re.MULTILINE
    )
    return f"compute_{target[1].decode()}" if target else None
