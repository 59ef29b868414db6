"""What the wheel's libraries need, what it bundles, and where they look for it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from wheelyard.audit.checks.system import is_system_library
from wheelyard.audit.formats.binary import Binary
from wheelyard.audit.model import Finding, Need, Source
from wheelyard.audit.policy import (
    Policy,
    is_driver_library,
    matching_pattern,
    original_name,
    vendor_of_library,
)
from wheelyard.base.text import abridged

_RELATIVE = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(/|$)")
# Where a toolkit or the system is installed on a user's machine too.
_INSTALL_FOLDER = re.compile(
    r"(/usr/local/cuda(-[0-9.]+)?|/opt/rocm(-[0-9.]+)?)(/.*)?|(/usr(/local)?)?/lib(64)?(/\w+-linux-gnu|/swift)?/?"
)
_EXISTS_FOR_USERS = re.compile(r"^(?!/)|^/tmp/?$|/stubs/?$")
_REPAIR_TOOLS = {"elf": "auditwheel", "mach-o": "delocate", "pe": "delvewheel"}


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _loader_key(name: str, binary: Binary) -> str:
    return _file_name(name).lower() if binary.format == "pe" else _file_name(name)


def resolve_needs(binaries: Mapping[str, Binary], policy: Policy) -> list[Need]:
    """Return each library that the wheel's binaries need, and where it will come from."""
    members = {
        _loader_key(name, binary): path
        for path, binary in binaries.items()
        for name in (binary.soname, path)
        if name
    }
    needs: dict[str, Need] = {}
    for path, binary in binaries.items():
        for name in dict.fromkeys(binary.needed):
            if name not in needs:
                source, provider = _source(name, binary, members, policy)
                needs[name] = Need(name=name, source=source, provider=provider)
            needs[name].needed_by.append(path)
    return sorted(needs.values(), key=lambda need: need.name)


def _source(name: str, user: Binary, members: Mapping[str, str], policy: Policy) -> tuple[Source, str | None]:
    # A loader opens an absolute path as it stands, whatever the wheel holds.
    if name.startswith("/"):
        return ("system" if is_system_library(name, user.format) else "missing"), None
    if member := members.get(_loader_key(name, user)):
        return "bundled", member
    if is_system_library(name, user.format):
        return "system", None
    name = _file_name(name)
    if pattern := matching_pattern(name, policy.external):
        return "external", policy.external[pattern]
    if original_name(name) != name:  # renamed by a repair tool, so that only a bundled copy would do
        return "missing", None
    if is_driver_library(name):
        return "driver", None
    if toolkit := vendor_of_library(name):
        return "vendor", toolkit
    return "missing", None


def check_needs(needs: list[Need], binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    missing = {need.name for need in needs if need.source == "missing"}
    for path, binary in binaries.items():
        names = [name for name in binary.needed if name in missing]
        if not names:
            continue
        remedy = (
            f"Bundle it with {_REPAIR_TOOLS[binary.format]}, or name the package that provides it "
            "in the `external` setting (--external GLOB=PACKAGE)."
        )
        if any(name.startswith("libpython") for name in names):
            remedy = "Do not link libpython (in CMake, use Python::Module): many Pythons have none."
        elif any(name.startswith("/") for name in names):
            remedy = "Link it by name, not by its path on the build machine."
        message = f"it needs {', '.join(names)}: neither bundled, nor the vendor's, nor declared external"
        yield Finding("missing-library", path, message, remedy)


def check_bundled(binaries: Mapping[str, Binary], policy: Policy) -> Iterator[Finding]:
    for path, binary in binaries.items():
        names = [name for name in (binary.soname, _file_name(path)) if name]
        driver = next((name for name in names if is_driver_library(name)), None)
        if driver or binary.has_driver_interface:
            evidence = original_name(driver) if driver else "by the functions that it exports"
            yield Finding(
                "bundled-driver",
                path,
                f"a GPU driver library is bundled ({evidence})",
                "Leave it out (`auditwheel repair --exclude`): it must match the user's own driver.",
            )
            continue
        name = next((name for name in names if vendor_of_library(name)), None)
        if name and not any(matching_pattern(each, policy.bundle) for each in names):
            stem = original_name(name).partition(".")[0]
            yield Finding(
                "bundled-vendor-library",
                path,
                f"the {vendor_of_library(name)} library {stem} is bundled without being asked for",
                f'Leave it out, or add "{stem}.*" to the `bundle` setting (--bundle) if its licence allows.',
            )


def install_folders(binaries: Mapping[str, Binary]) -> list[str]:
    paths = {path for binary in binaries.values() for path in binary.search_paths}
    return sorted(path for path in paths if _is_install_folder(path))


def _is_install_folder(path: str) -> bool:
    # The driver's stub, found at run time, would hide the real driver.
    return bool(_INSTALL_FOLDER.fullmatch(path)) and not {"..", "stubs"}.intersection(path.split("/"))


def _build_paths(binary: Binary) -> list[str]:
    return [each for each in binary.search_paths if not (_RELATIVE.match(each) or _is_install_folder(each))]


def _searches(binary: Binary) -> bool:
    """Return whether the binary relies on its RPATH, or could be misled by it.

    macOS searches it only for names that ask for that. On Linux, the system's libraries are found without
    it. But an entry in the working directory, in /tmp or among the driver's stubs may well hold another copy.
    """
    if binary.format == "mach-o":
        return any(name.startswith("@rpath/") for name in binary.needed)
    if any(_EXISTS_FOR_USERS.search(path) for path in _build_paths(binary)):
        return True
    return not all(is_system_library(name, binary.format) for name in binary.needed)


def unused_search_paths(binaries: Mapping[str, Binary]) -> list[str]:
    paths = {path for binary in binaries.values() if not _searches(binary) for path in _build_paths(binary)}
    return [f"build paths are left in RPATHs that no load uses: {abridged(sorted(paths))}"] if paths else []


def check_search_paths(binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    for path, binary in binaries.items():
        left = _build_paths(binary)
        if left and _searches(binary):
            tool = "install_name_tool -delete_rpath" if binary.format == "mach-o" else "patchelf --set-rpath"
            listed = ", ".join(each or "an empty entry (the working directory)" for each in left)
            yield Finding(
                "build-path",
                path,
                f"a build path is left in its RPATH: {listed}",
                f"Keep only entries relative to the library, through the linker's flags or `{tool}`.",
            )
