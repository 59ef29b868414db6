"""Whether the modules that the wheel's entry points name are in it."""

from __future__ import annotations

import configparser
from collections.abc import Iterator

from wheelyard.audit.archive import Archive
from wheelyard.audit.model import Finding

_MAX_BYTES = 1 << 20
_REMEDY = "Have the build backend pack that module, or correct the entry point."


def _is_left_out(module: str, archive: Archive) -> bool:
    """Return whether a module of the wheel's own packages is missing.

    Other modules may be a requirement's.
    """
    folder = ""
    for name in module.split("."):
        is_in_package = f"{folder}__init__.py" in archive.files
        if any(path.startswith(f"{folder}{name}/") for path in archive.files):
            folder += f"{name}/"
        else:
            return is_in_package and not any(path.startswith(f"{folder}{name}.") for path in archive.files)
    return False


def check_entry_points(archive: Archive, dist_info: str) -> Iterator[Finding]:
    path = f"{dist_info}/entry_points.txt"
    if path not in archive.files or archive.files[path].file_size > _MAX_BYTES:
        return
    groups = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    try:
        groups.read_string(archive.read(path).decode("utf-8-sig", errors="replace"))
    except configparser.Error as error:
        yield Finding("entry-point", path, f"it cannot be read: {error.message}", "Build the wheel again.")
        return
    for group in groups.sections():
        for name, reference in groups.items(group):
            module = reference.partition(":")[0].partition("[")[0].strip()
            if _is_left_out(module, archive):
                message = f"the entry point `{name}` names {module}, which is not in the wheel"
                yield Finding("entry-point", path, message, _REMEDY)
