"""The imports and sections of a Windows DLL or program."""

from __future__ import annotations

from wheelyard.audit.formats.binary import MAX_LINK_RECORDS, Binary, Sections
from wheelyard.audit.formats.region import Corrupt, RecordLimit, Region

MAGIC = b"MZ"

_MACHINES = {0x14C: "x86", 0x8664: "amd64", 0xAA64: "arm64"}
_IS_DLL = 0x2000
_DIRECTORIES_AT = {0x10B: 96, 0x20B: 112}  # within the optional header, by its magic number
_IMPORT_SIZE = 20


def read(file: Region) -> tuple[Binary, Sections]:
    (start,) = file.unpack("<I", 0x3C, "the DOS header")
    signature, machine, count, optional_size, flags = file.unpack("<4sHH12xHH", start, "the PE header")
    if signature != b"PE\0\0":
        raise Corrupt("the PE signature is missing")
    optional = file.part(start + 24, optional_size, "the optional header")
    rows = file.table("<8sIIII16x", start + 24 + optional_size, count, "the table of sections")
    sections: Sections = {}
    loaded = []
    for name, used, address, stored, offset in rows:
        content = file.part(offset, min(used or stored, stored), "a section")
        sections[name.rstrip(b"\0").decode(errors="replace")] = content
        loaded.append((address, content))
    binary = Binary("pe", [_MACHINES.get(machine, f"PE machine {machine}")], is_program=not flags & _IS_DLL)
    binary.needed = _imports(optional, loaded)
    return binary, sections


def _imports(optional: Region, loaded: list[tuple[int, Region]]) -> list[str]:
    def at(address: int) -> Region:
        for start, content in loaded:
            if start <= address < start + content.size:
                return content.rest(address - start, "the import table")
        raise Corrupt("the import table is in no section")

    (magic,) = optional.unpack("<H", 0, "the optional header")
    if magic not in _DIRECTORIES_AT:
        raise Corrupt("the optional header is of an unknown kind")
    (address,) = optional.unpack("<I", _DIRECTORIES_AT[magic] + 8, "the optional header")
    if not address:
        return []
    table = at(address)
    allowance = RecordLimit(MAX_LINK_RECORDS, "imported libraries")
    names: list[str] = []
    while name := table.unpack("<12xI4x", len(names) * _IMPORT_SIZE, "the import table")[0]:
        allowance.spend()
        names.append(at(name).string(0, "a library's name")[:1024])
    return list(dict.fromkeys(names))
