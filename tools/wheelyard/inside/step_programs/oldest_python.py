"""Compiles and imports the wheel with an older Python than the one that tests it."""

from __future__ import annotations

import dataclasses
import json
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..messages.floor_job import OLDEST_PYTHON_FOLDER, OldestPythonJob
from ..messages.import_job import ImportJob
from . import imports, installed
from .answers import report
from .common import phase

# Tests and modules such as `_py312.py` are loaded only by the Pythons that they are written for.
_NOT_FOR_EVERY_PYTHON = re.compile(r"(^|/)(tests?/|test_)|py(thon)?_?3_?\d")
_COMPILE = """
import json, sys
errors = {}
for name in json.load(sys.stdin):
    try:
        with open(name, "rb") as stream:
            compile(stream.read(), name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        errors[name] = str(error)
print(json.dumps(errors))
"""


def _syntax_errors(python: str | Path, site: Path, names: Iterable[str]) -> dict[str, str]:
    argv = [python, "-I", "-S", "-W", "ignore", "-c", _COMPILE]
    done = subprocess.run(
        argv, cwd=site, input=json.dumps(list(names)), stdout=subprocess.PIPE, text=True, check=True
    )
    errors: dict[str, str] = json.loads(done.stdout)
    return errors


def run(work: Path, fields: dict[str, Any], shell: None) -> None:
    job = OldestPythonJob(**fields)
    import_job = ImportJob(**job.imports)
    wheel = imports.install_alone(work, import_job)
    phase(work, "compiling the wheel's modules with its oldest Python")
    site, python = installed.site_packages(work), work / OLDEST_PYTHON_FOLDER / "bin/python"
    modules = [
        name for name in wheel.files if name.endswith(".py") and not _NOT_FOR_EVERY_PYTHON.search(name)
    ]
    errors = _syntax_errors(python, site, modules)
    # What no Python compiles is a template or a sample.
    never_compile = _syntax_errors(sys.executable, site, errors) if errors else {}
    report(work, syntax_errors={name: error for name, error in errors.items() if name not in never_compile})
    if job.has_requirements:
        phase(work, "importing the wheel with its oldest Python")
        importer = dataclasses.replace(imports.importer_for(work, import_job), python=python, site=str(site))
        report(work, attempts=imports.attempt_all(work, import_job, wheel, importer))
