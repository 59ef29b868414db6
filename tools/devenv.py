"""The private Python environment that this checkout's nox sessions share. It lives outside the checkout."""

from __future__ import annotations

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
_CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = _CACHES / "wheelyard-dev" / hashlib.sha256(os.fsencode(CHECKOUT)).hexdigest()[:12]
BIN = HOME / "venv" / "bin"
_EXIT_ENVIRONMENT = 3


def _give_up(cause: str, remedy: str) -> None:
    print(f"tools/nox: error: {cause}\n{remedy}", file=sys.stderr)
    sys.exit(_EXIT_ENVIRONMENT)


def _succeeds(*argv: str | Path) -> bool:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode == 0


def _create() -> None:
    venv = (sys.executable, "-m", "venv", "--clear", BIN.parent)
    # Debian's Python leaves out ensurepip, but a pip of its own can fill the environment.
    borrowed_pip = (sys.executable, "-m", "pip", "--python", BIN / "python", "install", "--quiet", "pip")
    if not (_succeeds(*venv) or (_succeeds(*venv, "--without-pip") and _succeeds(*borrowed_pip))):
        _give_up("this Python cannot make a virtual environment", "Install python3-venv or python3-pip.")


def ensure(name: str = "wheelyard", requirements: Sequence[str] = ()) -> str:
    """The environment's Python, with nox, this checkout's wheelyard and `requirements` installed."""
    # Python's bytecode goes here too, so that nothing is written to the checkout and nothing compiles twice.
    os.environ["PYTHONPYCACHEPREFIX"] = str(HOME / "bytecode")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    packaging = (
        (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8-sig").partition("\n[tool.wheelyard")[0]
    )
    wanted = hashlib.sha256(repr((packaging, requirements)).encode()).hexdigest()
    stamp, python = BIN.parent / f"{name}.stamp", BIN / "python"
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"tools/nox: setting up {name} in {BIN.parent}", file=sys.stderr)
            if not (python.exists() and (BIN / "pip").exists()):
                _create()
            pip = (python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile")
            if not _succeeds(*pip, "nox>=2025.2", "--editable", CHECKOUT, *requirements):
                _give_up(f"pip could not install {name}", "Check the network, the disk and pip's settings.")
            stamp.write_text(wanted)
    return str(python)
