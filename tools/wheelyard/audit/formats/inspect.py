"""Tell what kind of native file a member is, and read it."""

from __future__ import annotations

from collections.abc import Callable

from wheelyard.audit.formats import elf, fatbin, macho, offload, pe
from wheelyard.audit.formats.binary import Binary, Sections
from wheelyard.audit.formats.region import Corrupt, OverLimit, RecordLimit, Region

MAX_DEVICE_ENTRIES = 500_000

_READERS: dict[bytes, Callable[[Region, RecordLimit], tuple[set[str], int | None]]] = {
    fatbin.MAGIC: fatbin.read_container,
    offload.MAGIC: offload.read_plain,
    offload.COMPRESSED_MAGIC: offload.read_compressed,
}
# PE cuts a section's name to eight characters.
_DEVICE_SECTIONS = (".nv_fatbin", ".nv_fatb", ".hip_fatbin", ".hip_fat")
_RELOCATABLE_SECTIONS = ("__nv_relfatbin", "__nv_rel")
_WINDOWS_SUFFIXES = (".dll", ".pyd", ".exe")
_DEVICE_SUFFIXES = (".co", ".hsaco", ".hipfb")


def is_native(path: str, head: bytes) -> bool:
    """Return whether a member is worth reading as a binary, from its name and first bytes."""
    return (
        head.startswith((elf.MAGIC, fatbin.MAGIC, offload.MAGIC))
        or macho.has_magic(head)
        or (head.startswith(pe.MAGIC) and path.lower().endswith(_WINDOWS_SUFFIXES))
        or (head.startswith(offload.COMPRESSED_MAGIC) and path.endswith(_DEVICE_SUFFIXES))
        or path.endswith(".ptx")
    )


def inspect(file: Region) -> Binary | None:
    """Read a binary, or return None for a file that is never loaded, such as an object file.

    Raises Corrupt.
    """
    head = file.peek(0, 32)
    allowance = RecordLimit(MAX_DEVICE_ENTRIES, "entries of device code")
    if macho.has_magic(head):
        return macho.read(file)
    if head.startswith(tuple(_READERS)):
        return _device_file(*_read_section(file, allowance))
    if head.startswith(pe.MAGIC):
        binary, sections = pe.read(file)
    elif head.startswith(elf.MAGIC):
        header = elf.read_header(file)
        if header.machine == elf.EM_CUDA:
            return _device_file(fatbin.cubin_arch(file, header))
        if header.machine == elf.EM_AMDGPU:
            return _device_file(offload.code_object_arch(file))
        if not header.is_loadable:
            return None
        binary, sections = elf.read(file, header)
    else:
        return _device_file(fatbin.ptx_arch(file))
    binary.archs = _device_code(file, sections, allowance)
    return binary


def _device_file(*archs: str | None) -> Binary | None:
    known = {arch for arch in archs if arch}
    return Binary("device", archs=known) if known else None


def _device_code(file: Region, sections: Sections, allowance: RecordLimit) -> set[str]:
    linked = [sections[name] for name in _DEVICE_SECTIONS if name in sections]
    if not linked:
        # Code that the library hands to the driver itself is plain data, in no section of its own.
        return _scavenge(file, (fatbin.MAGIC, offload.MAGIC), allowance)
    archs = {arch for section in linked for arch in _read_section(section, allowance)}
    # With separate compilation the PTX stays here, and the driver compiles and links it at load.
    for name in _RELOCATABLE_SECTIONS:
        if name in sections:
            archs |= {
                arch for arch in _read_section(sections[name], allowance) if arch.startswith("compute_")
            }
    return archs


def _read_section(section: Region, allowance: RecordLimit) -> set[str]:
    """Return the architectures in a section of device code.

    A section holds one container for each source file, with zeros between them.
    """
    archs: set[str] = set()
    offset = 0
    while block := section.peek(offset, 4096):
        if padding := len(block) - len(block.lstrip(b"\0")):
            offset += padding
            continue
        allowance.spend()
        reader = next((reader for magic, reader in _READERS.items() if block.startswith(magic)), None)
        if reader is None:
            raise Corrupt("its section of device code holds something that is not device code")
        found, length = reader(section.rest(offset, "device code"), allowance)
        archs |= found
        if length is None:
            rest = section.rest(offset + 1, "device code")
            return archs | _scavenge(rest, (offload.COMPRESSED_MAGIC, offload.MAGIC), allowance)
        offset += length
    return archs


def _scavenge(source: Region, magics: tuple[bytes, ...], allowance: RecordLimit) -> set[str]:
    """Return the containers that lie anywhere in `source`. A magic number alone may be there by chance."""
    archs: set[str] = set()
    for magic in magics:
        for offset in source.search(magic):
            allowance.spend()
            try:
                archs |= _READERS[magic](source.rest(offset, "device code"), allowance)[0]
            except OverLimit:
                raise
            except Corrupt:
                continue
    return archs
