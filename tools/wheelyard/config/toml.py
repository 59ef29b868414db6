"""Reading TOML as editors save it."""

from __future__ import annotations

import codecs
import sys
from pathlib import Path
from typing import Any

from wheelyard.base.errors import UsageError

if sys.version_info >= (3, 11):
    from tomllib import TOMLDecodeError, loads
else:
    from tomli import TOMLDecodeError, loads

__all__ = ["TOMLDecodeError", "loads", "read_toml"]

MAX_BYTES = 10_000_000


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes", "Is it really a settings file?")
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{path} is saved as UTF-16", "Save it as UTF-8, which TOML requires.")
    try:
        return loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8", "Save the file as UTF-8.") from error
    except TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", "Correct that line.") from error
    except ValueError as error:  # Python's own limit on the digits of a number
        raise UsageError(f"{path} holds a number that is too long", "Correct that line.") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply", "Keep it under 100 levels.") from error
