"""Whether the wheel's tags are true of the binaries in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.tags import Tag, compatible_tags, cpython_tags

from wheelyard.audit.checks.system import manylinux_ceilings
from wheelyard.audit.formats.binary import Binary, Format
from wheelyard.audit.model import Finding, dotted
from wheelyard.config.interpreters import Interpreter

_LEGACY = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_VERSIONED = re.compile(r"(manylinux|musllinux|macosx)_([0-9]{1,4})_([0-9]{1,4})_(\w+)")
_EXTENSION = re.compile(r"(.+)\.(?:cpython-([0-9]+t?)[dm]*-[\w-]+\.so|cp([0-9]+t?)-win\w+\.pyd|abi3t?\.so)")
_LARGE_PAGE = 1 << 16
_MACHINES = {
    "universal2": ["x86_64", "arm64"],
    "intel": ["x86_64"],
    "universal": ["x86_64"],
    "armv6l": ["armv7l"],
    "armv8l": ["armv7l"],
}


@dataclass(frozen=True)
class _Platform:
    tag: str
    format: Format
    machines: list[str]
    ceilings: dict[str, tuple[int, ...]] = field(default_factory=dict)


def _modern(tag: str) -> str:
    family, separator, rest = tag.partition("_")
    return _LEGACY.get(family, family) + separator + rest


def _platform(tag: str) -> _Platform | None:
    """Parse a platform tag. Return None for a platform whose rules are not known here."""
    family, _, rest = tag.partition("_")
    if found := _VERSIONED.fullmatch(_modern(tag)):
        version, machines = (int(found[2]), int(found[3])), _MACHINES.get(found[4], [found[4]])
        if found[1] == "macosx":
            return _Platform(tag, "mach-o", machines, {"macOS": version})
        ceilings = manylinux_ceilings(version) if found[1] == "manylinux" else {}
        return _Platform(tag, "elf", machines, ceilings)
    if family == "linux":
        return _Platform(tag, "elf", _MACHINES.get(rest, [rest]))
    if family in ("win", "win32"):
        return _Platform(tag, "pe", [rest or "x86"])
    return None


def oldest_glibc(tags: Iterable[str]) -> tuple[int, int] | None:
    """Return the oldest glibc that these whole tags promise, if any is a manylinux tag."""
    matches = (_VERSIONED.fullmatch(_modern(tag.rpartition("-")[2])) for tag in tags)
    return min(
        ((int(each[2]), int(each[3])) for each in matches if each and each[1] == "manylinux"), default=None
    )


def programs_for_other_machines(binaries: Mapping[str, Binary], tags: Collection[Tag]) -> list[str]:
    """Return the programs for other machines, such as firmware.

    They count as data only in a wheel that also has native code for its own machine.
    """
    machines = {
        machine for tag in tags if (platform := _platform(tag.platform)) for machine in platform.machines
    }
    foreign = {path: binary for path, binary in binaries.items() if machines.isdisjoint(binary.machines)}
    if len(foreign) == len(binaries):
        return []
    return [
        path
        for path, binary in foreign.items()
        if binary.format == "elf" and binary.is_program and not binary.needed
    ]


def for_this_platform(binaries: Mapping[str, Binary], tags: Collection[Tag]) -> dict[str, Binary]:
    """Leave out what is carried as data, such as the Windows launchers in a wheel for every system."""
    formats = {platform.format for tag in tags if (platform := _platform(tag.platform))}
    firmware = set(programs_for_other_machines(binaries, tags))
    return {
        path: binary
        for path, binary in binaries.items()
        if binary.format != "device"
        and path not in firmware
        and (binary.format in formats if formats else not (binary.format == "pe" and binary.is_program))
    }


def check_platforms(wheel: str, binaries: Mapping[str, Binary], tags: Collection[Tag]) -> Iterator[Finding]:
    own = for_this_platform(binaries, tags)
    for name in sorted({_modern(tag.platform) for tag in tags}):
        if name == "any" and own:
            remedy = "Make the build backend give it a platform tag."
            yield Finding("tags", next(iter(own)), "it is native code, in a wheel tagged `any`", remedy)
        elif platform := _platform(name):
            if not own and (foreign := for_this_platform(binaries, ())):
                message = f"it is not a binary for {name}, and nothing in the wheel is"
                yield Finding("tags", next(iter(foreign)), message, "Tag the wheel for its real platform.")
            for path, binary in own.items():
                yield from _check_binary(path, binary, platform)
        elif name.startswith(("manylinux", "musllinux", "macosx")):
            yield Finding(
                "tags", wheel, f"`{name}` is not a valid platform tag", "Let the repair tool name it."
            )


def _check_binary(path: str, binary: Binary, platform: _Platform) -> Iterator[Finding]:
    is_launcher = binary.format == "pe" and binary.is_program
    if not set(platform.machines) <= set(binary.machines) and not is_launcher:
        message = f"it is built for {', '.join(binary.machines)}, but the wheel is tagged {platform.tag}"
        yield Finding("tags", path, message, "Build for the platform of the tag, or correct the tag.")
    needs_glibc = "libc.so.6" in binary.needed
    needs_musl = any(name.startswith("libc.musl-") for name in binary.needed)
    if platform.tag.startswith("musllinux" if needs_glibc else "manylinux") and (needs_glibc or needs_musl):
        message = f"it needs {'glibc' if needs_glibc else 'musl'}, but the wheel is tagged {platform.tag}"
        yield Finding("tags", path, message, "Build against the C library of the tag, or correct the tag.")
    too_new = [
        f"{family} {dotted(floor)} (the tag allows {dotted(ceiling)})"
        for family, floor in binary.floors.items()
        if (ceiling := platform.ceilings.get(family)) and floor > ceiling
    ]
    if too_new:
        yield Finding(
            "tags",
            path,
            f"the wheel is tagged {platform.tag}, but this needs {' and '.join(too_new)}",
            "Build against an older system, or let the repair tool choose the tag.",
        )


def check_page_size(binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    for path, binary in binaries.items():
        if binary.machines in (["aarch64"], ["ppc64le"]) and binary.largest_page % _LARGE_PAGE:
            yield Finding(
                "page-size",
                path,
                f"its segments are aligned for pages of {binary.largest_page:,} bytes, so it does not load "
                "on kernels with 64 kB pages, such as those of RHEL 8 and NVIDIA Grace",
                "Link it with `-Wl,-z,max-page-size=65536`, and repair it with a current patchelf.",
            )


def check_python(wheel: str, tags: Collection[Tag], version: str) -> Iterator[Finding]:
    """Check that the target's Python can install the wheel. It may not be the Python that built it."""
    python = Interpreter.from_version(version)
    numbers, name = (python.major, python.minor), f"cp{python.major}{python.minor}"
    accepted = (*cpython_tags(numbers, [python.abi], ["any"]), *compatible_tags(numbers, name, ["any"]))
    offered = {f"{tag.interpreter}-{tag.abi}" for tag in tags}
    if offered and offered.isdisjoint(f"{tag.interpreter}-{tag.abi}" for tag in accepted):
        message = f"it is tagged {', '.join(sorted(offered))}, which Python {version} cannot install"
        yield Finding("tags", wheel, message, "With `build.once`, build an abi3 or a py3-none wheel.")


def is_extension_module(path: str) -> bool:
    return bool(_EXTENSION.fullmatch(path)) or path.endswith(".pyd")


def check_abi(binaries: Mapping[str, Binary], tags: Collection[Tag]) -> Iterator[Finding]:
    """Check the names of the extension modules against the wheel's tags.

    Python imports only the modules whose file name has its own version, or none.
    """
    modules: dict[str, dict[str | None, str]] = defaultdict(dict)
    for path in binaries:
        if found := _EXTENSION.fullmatch(path):
            modules[found[1]][found[2] or found[3]] = path
    for builds in modules.values():
        if None in builds:
            continue
        for tag in sorted(tags, key=str):
            exact = re.fullmatch(r"cp([0-9]+t?)[dmu]*", tag.abi)
            if exact or (tag.abi == "none" and (exact := re.fullmatch(r"cp([0-9]{2,})", tag.interpreter))):
                fits = exact[1] in builds
            else:
                fits = len(builds) > 1  # one build for each Python
            if not fits:
                version, path = next(iter(builds.items()))
                message = f"only cp{version} imports it, but the wheel is tagged {tag.interpreter}-{tag.abi}"
                remedy = "Remove stale modules from the sources; for abi3, build with the limited API."
                yield Finding("tags", path, message, remedy)
                break
