"""What the dynamic loader reads of an ELF file, and where its sections are.

pyelftools takes longer to import than a whole audit takes, and it trusts the counts in a file.
The tests use it as their oracle.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from wheelyard.audit.formats.binary import MAX_LINK_RECORDS, Binary, Sections
from wheelyard.audit.formats.region import Corrupt, RecordLimit, Region

MAGIC = b"\x7fELF"
EM_CUDA, EM_AMDGPU = 190, 224

_MACHINES = {3: "i686", 21: "ppc64", 22: "s390x", 40: "armv7l", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_MACHINES |= {258: "loongarch64"}
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_TLS = 1, 2, 3, 7
_SHT_NOBITS = 8
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_DT_VERNEED, _DT_VERNEEDNUM = 0x6FFFFFFE, 0x6FFFFFFF
_DT_FLAGS, _DF_STATIC_TLS = 30, 0x10
_STT_FUNC = 2
_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]{1,4}(?:\.[0-9]{1,4}){1,3})")
# The function that starts each driver library's interface, and the prefix that its other functions share.
_DRIVER_INTERFACES = {"cuInit": "cu", "nvmlInit_v2": "nvml", "amdgpu_device_initialize": "amdgpu_"}


@dataclass(frozen=True)
class Header:
    order: str  # a byte-order character of `struct`
    is_wide: bool
    os_abi: int
    kind: int
    machine: int
    flags: int
    segments_at: int
    segment_count: int
    sections_at: int
    section_count: int
    section_names_index: int

    def layout(self, wide: str, narrow: str) -> str:
        return self.order + (wide if self.is_wide else narrow)

    @property
    def is_loadable(self) -> bool:
        return self.kind in (_ET_EXEC, _ET_DYN)


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int
    size_in_memory: int
    alignment: int


def read_header(file: Region) -> Header:
    bits, order, os_abi = file.unpack("4xBBxB", 0, "the ELF header")
    if bits not in (1, 2) or order not in (1, 2):
        raise Corrupt("the ELF header names no word size or byte order")
    mark = "<" if order == 1 else ">"
    layout = mark + ("HH12xQQI4xH2xHH" if bits == 2 else "HH8xIII4xH2xHH")
    kind, machine, segments_at, sections_at, flags, segments, sections, names = file.unpack(
        layout, 16, "the ELF header"
    )
    return Header(
        mark, bits == 2, os_abi, kind, machine, flags, segments_at, segments, sections_at, sections, names
    )


def read(file: Region, header: Header) -> tuple[Binary, Sections]:
    machine = _MACHINES.get(header.machine, f"ELF machine {header.machine}")
    if machine == "ppc64" and header.order == "<":
        machine = "ppc64le"
    layout = header.layout("I4xQQ8xQQQ", "III4xII4xI")
    rows = file.table(layout, header.segments_at, header.segment_count, "the table of segments")
    segments = [_Segment(*row) for row in rows]
    is_program = header.kind == _ET_EXEC or any(segment.kind == _PT_INTERP for segment in segments)
    binary = Binary("elf", [machine], is_program=is_program)
    for segment in segments:
        if segment.kind == _PT_LOAD:
            binary.largest_page = math.gcd(
                binary.largest_page, segment.alignment, segment.address - segment.offset
            )
    sections = _sections(file, header)
    _read_dynamic(file, header, segments, binary)
    binary.has_driver_interface = _has_driver_interface(header, sections)
    return binary, sections


def _sections(file: Region, header: Header) -> Sections:
    layout = header.layout("II16xQQ24x", "II8xII16x")
    rows = list(file.table(layout, header.sections_at, header.section_count, "the table of sections"))
    if not rows:
        return {}
    if header.section_names_index >= len(rows):
        raise Corrupt("the names of the sections are missing")
    _, _, names_at, names_size = rows[header.section_names_index]
    names = file.part(names_at, names_size, "the table of section names")
    return {
        names.string(name, "a section's name")[:64]: file.part(offset, size, "a section")
        for name, kind, offset, size in rows[1:]
        if kind != _SHT_NOBITS
    }


def _read_dynamic(file: Region, header: Header, segments: list[_Segment], binary: Binary) -> None:
    loaded = [
        (segment.address, file.part(segment.offset, segment.size, "a segment"))
        for segment in segments
        if segment.kind == _PT_LOAD and segment.size
    ]

    def at(address: int, what: str) -> Region:
        for start, content in loaded:
            if start <= address < start + content.size:
                return content.rest(address - start, what)
        raise Corrupt(f"{what} is in no segment")

    dynamic = next((segment for segment in segments if segment.kind == _PT_DYNAMIC and segment.size), None)
    if dynamic is None:
        return
    tags = list(_tags(file.part(dynamic.offset, dynamic.size, "the dynamic segment"), header))
    single = dict(tags)
    if single.get(_DT_FLAGS, 0) & _DF_STATIC_TLS and not binary.is_program:
        binary.static_tls = sum(segment.size_in_memory for segment in segments if segment.kind == _PT_TLS)
    if _DT_STRTAB not in single:
        return
    strings = at(single[_DT_STRTAB], "the string table")
    binary.needed = [
        strings.string(value, "a library's name")[:1024] for tag, value in tags if tag == _DT_NEEDED
    ]
    if _DT_SONAME in single:
        binary.soname = strings.string(single[_DT_SONAME], "the SONAME")
    for tag in (_DT_RPATH, _DT_RUNPATH):
        if tag in single and (paths := strings.string(single[tag], "the RPATH")):
            binary.search_paths += dict.fromkeys(paths.split(":"))
    if _DT_VERNEED in single:
        needs = at(single[_DT_VERNEED], "the table of symbol versions")
        for name in _needed_versions(needs, single.get(_DT_VERNEEDNUM, 0), header, strings):
            if found := _VERSION.fullmatch(name):
                binary.require(found[1], tuple(map(int, found[2].split("."))))
            elif name == "GLIBC_ABI_DT_RELR":
                binary.require("GLIBC", (2, 36))


def _tags(dynamic: Region, header: Header) -> Iterator[tuple[int, int]]:
    count = dynamic.size // (16 if header.is_wide else 8)
    allowance = RecordLimit(MAX_LINK_RECORDS, "dynamic entries")
    for tag, value in dynamic.table(header.layout("QQ", "II"), 0, count, "the dynamic segment"):
        if tag == 0:
            return
        allowance.spend()
        yield tag, value


def _needed_versions(table: Region, count: int, header: Header, strings: Region) -> Iterator[str]:
    what = "the table of symbol versions"
    allowance = RecordLimit(MAX_LINK_RECORDS, "symbol versions")
    library_at = 0
    for _ in range(count):
        versions, first, to_next_library = table.unpack(header.order + "2xH4xII", library_at, what)
        allowance.spend(1 + versions)
        version_at = library_at + first
        for _ in range(versions):
            name, to_next_version = table.unpack(header.order + "8xII", version_at, what)
            yield strings.string(name, "a symbol version")
            version_at += to_next_version
        library_at += to_next_library


def _has_driver_interface(header: Header, sections: Sections) -> bool:
    """Return whether the file exports little but a driver's interface, as a renamed driver library does."""
    symbols, strings = sections.get(".dynsym"), sections.get(".dynstr")
    # A driver exports a few thousand C functions at most; tables larger than this are a C++ library's.
    if symbols is None or strings is None or max(symbols.size, strings.size) > 1 << 20:
        return False
    text = strings.peek(0, strings.size)
    if not any(f"{entry}\0".encode() in text for entry in _DRIVER_INTERFACES):
        return False
    count = symbols.size // (24 if header.is_wide else 16)
    rows = symbols.table(header.layout("IBxH16x", "I8xBxH"), 0, count, "the symbol table")
    exported = {
        text[name : name + 128].partition(b"\0")[0].decode(errors="replace")
        for name, info, section in rows
        if section and info & 0xF == _STT_FUNC
    } - {"_init", "_fini"}
    return any(
        entry in exported and 2 * sum(name.startswith(prefix) for name in exported) >= len(exported)
        for entry, prefix in _DRIVER_INTERFACES.items()
    )
