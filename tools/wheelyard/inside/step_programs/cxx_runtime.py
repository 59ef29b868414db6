"""One C++ run time for a wheel whose libraries pass C++ objects to each other.

Linked statically, each would have its own `std::cout`, error categories and count of exceptions in flight.
The compiler's shared libstdc++ is too new to expect of users, and if bundled would mix with theirs.
So the static one is linked into a library with private symbol versions, which the repair step bundles.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .common import ask, call

NAME = "libprivatecxx.so.6"
_VERSION = "WHEELYARD_PRIVATE_CXX"


def link_runtime(compiler: Sequence[str], archive: Path, folder: Path) -> None:
    """Link a shared C++ runtime with the C compiler, in `folder`, where the linker takes it for libstdc++."""
    # The loader makes one object of "unique" symbols across a process, whatever their versions.
    call(["objcopy", "--weaken", archive, folder / "weak.a"])
    (folder / "versions").write_text(f"{_VERSION} {{ global: *; }};\n")
    options = [f"-Wl,-soname,{NAME}", f"-Wl,--version-script={folder}/versions", "-s"]
    content: list[str | Path]
    content = ["-Wl,--whole-archive", folder / "weak.a", "-Wl,--no-whole-archive", "-lm", "-pthread"]
    call([*compiler, "-shared", "-o", folder / NAME, *options, *content])
    (folder / "libstdc++.so").symlink_to(NAME)


def _cxx_symbols(library: Path, which: str) -> set[str]:
    lines = ask("nm", "--dynamic", "--format=posix", which, library).splitlines()
    return {line.split()[0] for line in lines if line.startswith("_Z")}


def share_cxx_objects(libraries: Sequence[Path]) -> bool:
    """Return whether one of the libraries calls another through a C++ interface."""
    own = [library for library in libraries if library.name != NAME]
    if len(own) < 2:
        return False
    undefined = set().union(*(_cxx_symbols(library, "--undefined-only") for library in own))
    return bool(undefined) and any(undefined & _cxx_symbols(library, "--defined-only") for library in own)
