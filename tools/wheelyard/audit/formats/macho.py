"""The load commands of a Mach-O file, thin or universal."""

from __future__ import annotations

from wheelyard.audit.formats.binary import MAX_LINK_RECORDS, Binary
from wheelyard.audit.formats.region import Corrupt, RecordLimit, Region

_THIN = b"\xcf\xfa\xed\xfe"  # 64-bit and little-endian, as all that macOS still runs
_UNIVERSAL = b"\xca\xfe\xba\xbe"
_MACHINES = {0x01000007: "x86_64", 0x0100000C: "arm64"}
_MH_EXECUTE, _MH_DYLIB, _MH_BUNDLE = 2, 6, 8
_LC_ID_DYLIB, _LC_SEGMENT_64, _LC_VERSION_MIN_MACOSX, _LC_BUILD_VERSION = 0xD, 0x19, 0x24, 0x32
_LC_RPATH = 0x8000001C
_LC_REQUIRED_DYLIB = (0xC, 0x8000001F, 0x80000023)  # plain, re-exported and upward; not weak
_PLATFORM_MACOS = 1


def has_magic(head: bytes) -> bool:
    # A Java class starts like a universal binary, but has its version, 45 or more, where the count would be.
    return head.startswith(_THIN) or (
        head.startswith(_UNIVERSAL) and 0 < int.from_bytes(head[4:8], "big") < 20
    )


def read(file: Region) -> Binary | None:
    """Read a Mach-O file. Return None for object files and static archives."""
    slices = [file]
    if file.peek(0, 4) == _UNIVERSAL:
        (count,) = file.unpack(">I", 4, "the universal header")
        rows = file.table(">8xII4x", 8, count, "the universal header")
        slices = [file.part(offset, size, "a slice") for offset, size in rows]
    binary = Binary("mach-o")
    for each in slices:
        if each.peek(0, 4) == _THIN:
            _read_slice(each, binary)
    binary.needed = list(dict.fromkeys(binary.needed))
    binary.search_paths = list(dict.fromkeys(binary.search_paths))
    return binary if binary.machines else None


def _read_slice(file: Region, binary: Binary) -> None:
    cpu, kind, count = file.unpack("<4xI4xII12x", 0, "the Mach-O header")
    if kind not in (_MH_EXECUTE, _MH_DYLIB, _MH_BUNDLE):
        return
    machine = _MACHINES.get(cpu, f"Mach-O CPU {cpu}")
    binary.machines.append(machine)
    binary.is_program = kind == _MH_EXECUTE
    RecordLimit(MAX_LINK_RECORDS, "load commands").spend(count)
    offset = 32
    for _ in range(count):
        code, size = file.unpack("<II", offset, "a load command")
        if size < 8:
            raise Corrupt("a load command has no size")
        command = file.part(offset, size, "a load command")
        offset += size
        if code in _LC_REQUIRED_DYLIB:
            binary.needed.append(_path(command))
        elif code == _LC_ID_DYLIB:
            binary.soname = _path(command).rpartition("/")[2]
        elif code == _LC_RPATH:
            binary.search_paths.append(_path(command))
        elif code == _LC_SEGMENT_64:
            start, length = command.unpack("<QQ", 40, "a segment")
            file.part(start, length, "a segment")
        # Apple silicon began with macOS 11, so that floor says nothing about a universal wheel's tag.
        elif (floor := _minimum_macos(code, command)) and (machine != "arm64" or floor > (11, 0)):
            binary.require("macOS", floor)


def _path(command: Region) -> str:
    (offset,) = command.unpack("<I", 8, "a load command")
    return command.string(offset, "a library's path")[:1024]


def _minimum_macos(code: int, command: Region) -> tuple[int, int] | None:
    if code == _LC_VERSION_MIN_MACOSX:
        (version,) = command.unpack("<I", 8, "a load command")
    elif code == _LC_BUILD_VERSION:
        platform, version = command.unpack("<II", 8, "a load command")
        if platform != _PLATFORM_MACOS:
            return None
    else:
        return None
    return version >> 16, version >> 8 & 0xFF
