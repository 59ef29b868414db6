"""Notes, as each Python process of a test step exits, what it had used. A .pth file installs it.

That is all there is to go by under `test.command`, and it shows what the children of pytest's tests did.
"""

from __future__ import annotations

import atexit
import os
import sys

# Set for a process whose use of a device counts. It names the file to create if it opened one.
OPENED_VARIABLE = "_WHEELYARD_OPENED"


def _notes(wheel_modules: list[str], vendor: str | None) -> list[str]:
    with open("/proc/self/maps", errors="replace") as stream:
        mapped = {line.split(maxsplit=5)[-1].strip() for line in stream}
    notes = [f"mapped {path}" for path in mapped if path.startswith(f"{sys.base_prefix}/lib/")]
    if wheel_modules:
        from .imports import stray_imports

        strays = list(stray_imports(wheel_modules))
        notes += (f"stray {message}" for message in strays)
        if not strays and any(name in sys.modules for name in wheel_modules):
            notes.append("used python")
    if vendor and OPENED_VARIABLE in os.environ:
        from .driver import has_opened_device

        if has_opened_device(vendor):
            open(os.environ[OPENED_VARIABLE], "w").close()
    return notes


def install(notes_file: str, wheel_modules: list[str], vendor: str | None) -> None:
    def record() -> None:
        try:
            text = "".join(f"{note}\n" for note in _notes(wheel_modules, vendor))
            with open(notes_file, "ab", buffering=0) as stream:
                stream.write(text.encode(errors="replace"))
        except Exception:  # a test may have left its process in any state, and must not fail for this
            return

    atexit.register(record)
