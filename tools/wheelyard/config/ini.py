"""Reading INI files, such as setup.cfg and tox.ini, as editors save them."""

from __future__ import annotations

import configparser
from pathlib import Path

from wheelyard.base.errors import UsageError


def read_ini(path: Path) -> dict[str, dict[str, str]]:
    """Return an INI file's options by section. A file that does not exist has none."""
    if not path.is_file():
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(path.read_text("utf-8-sig", errors="replace"))
    except configparser.Error as error:
        raise UsageError(f"{path} cannot be read: {error.message.splitlines()[0]}", "Correct it.") from error
    return {name: {key: value or "" for key, value in parser[name].items()} for name in parser.sections()}
