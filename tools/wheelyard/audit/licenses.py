"""The wheel's licence files, and which of them speak of each bundled library."""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelyard.audit.archive import Archive
from wheelyard.audit.model import Library
from wheelyard.audit.policy import original_name

_LICENCE_FILE = re.compile(
    r"\.dist-info/licenses/|(^|[/_.-])(licen[cs]es?|copying|copyright|notices?|eula)([_.-][^/]*)?$",
    re.IGNORECASE,
)
_CODE = (".py", ".pyi", ".pyc", ".so", ".h", ".js")
_MAX_FILE_BYTES, _MAX_FILES_READ = 1 << 20, 200


def licence_files(archive: Archive) -> list[str]:
    return sorted(path for path in archive.files if _LICENCE_FILE.search(path) and not path.endswith(_CODE))


def _stem(library: Library) -> str:
    """Return a library's bare name, such as `gfortran` for `libgfortran-040039e1.so.5`."""
    name = original_name(library.path.rpartition("/")[2]).lower().removeprefix("lib")
    stem = re.split(r"[.-]", name)[0]
    return stem.rstrip("0123456789_") or stem


def attribute_licences(archive: Archive, files: Sequence[str], libraries: Sequence[Library]) -> None:
    bundled = [(library, _stem(library)) for library in libraries if library.bundled]
    if not bundled:
        return
    readable = [path for path in files if archive.files[path].file_size <= _MAX_FILE_BYTES]
    for path in readable[:_MAX_FILES_READ]:
        text = f"{path}\n{archive.read(path).decode(errors='replace')}".lower()
        words = {word.removeprefix("lib").rstrip("0123456789_") for word in re.findall(r"[\w+]+", text)}
        for library, stem in bundled:
            if stem in words:
                library.licenses.append(path)
