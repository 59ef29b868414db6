"""Finds a project's settings for cibuildwheel: in a TOML file, and as `CIBW_*` in its workflows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from wheelyard.base.git import find_top
from wheelyard.ci.cibuildwheel import find_settings
from wheelyard.onboard.data import dig, read_code, read_text, table_at

_OTHER_SYSTEM = re.compile(r".*_(MACOS|WINDOWS|IOS|ANDROID|PYODIDE)")


@dataclass
class OldSettings:
    file: str = ""  # unless it is pyproject.toml
    table: dict[str, Any] = field(default_factory=dict)  # with the workflows' variables laid over it
    origins: dict[str, str] = field(default_factory=dict)  # of the options that are such variables
    workflows: str = ""  # the text of those that run cibuildwheel
    left_out: list[str] = field(default_factory=list)

    @property
    def exist(self) -> bool:
        return bool(self.table or self.workflows)


def _variables(path: Path) -> Iterator[tuple[str, str]]:
    try:
        workflow = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        workflow = None
    holders = [workflow]
    for job in table_at(workflow, "jobs").values():
        steps = dig(job, "steps")
        holders += [job, *(steps if isinstance(steps, list) else ())]
    found = [pair for holder in holders for pair in table_at(holder, "env").items()]
    yield from ((name, str(value)) for name, value in found if name.startswith("CIBW_"))
    # Any other is set by a script.
    named = set(re.findall(r"\bCIBW_[A-Z0-9_]+", read_code(path)))
    yield from ((name, "${{ }}") for name in named - dict(found).keys())


def find_old_settings(package: Path) -> OldSettings:
    file, table = find_settings(package)
    old = OldSettings(file.name if file and file.name != "pyproject.toml" else "", dict(table))
    top = find_top(package) or package
    values: dict[str, dict[str, str]] = {}  # variable -> each value that it has -> where
    for path in sorted(top.glob(".github/workflows/*.y*ml")):
        code = read_code(path)
        if re.search("cibuildwheel|CIBW_", code) and not path.name.startswith("wheelyard-"):
            old.workflows += code
            for name, value in _variables(path):
                values.setdefault(name, {})[value] = path.relative_to(top).as_posix()
    for name in sorted(values):  # so that NAME_LINUX comes after NAME, and wins
        (value, where), *others = values[name].items()
        if _OTHER_SYSTEM.fullmatch(name):
            old.left_out.append(f"{where}: {name}: move it to [tool.cibuildwheel], where its job will look")
        elif others or "${{" in value:
            old.left_out.append(f"{where}: {name}: its value differs from job to job")
        else:
            option = name.removeprefix("CIBW_").removesuffix("_LINUX").lower().replace("_", "-")
            option = option.replace("x86-64", "x86_64")
            old.table[option] = value.strip()
            old.origins[option] = f"{where}: {name}"
    return old
