"""The check that the wheel has every file that its packages need, and none that harms an installation."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from wheelyard.base.text import valid_unicode
from wheelyard.plan import recipes
from wheelyard.results.evidence import CheckFacts
from wheelyard.results.skips import is_for_another_machine
from wheelyard.run.builds import AUDITED
from wheelyard.run.checks import check_node
from wheelyard.run.steps.contents import CONTENTS, ContentsInputs

if TYPE_CHECKING:
    from wheelyard.run.target_run import TargetRun

_LICENCE_FILE = re.compile(r"(licen[cs]e|copying)([._-].*)?", re.IGNORECASE)


def _check(run: TargetRun) -> CheckFacts:
    audited, vendor = run.graph.result(AUDITED), run.target.toolchain.vendor
    absent = (
        name for name in run.suite.left_out if not is_for_another_machine(name.replace("/", "."), vendor)
    )
    licences = []
    if not audited.audit.licenses:
        licences = [
            path.name for path in run.inputs.package_folder.glob("*") if _LICENCE_FILE.fullmatch(path.name)
        ]
    inputs = ContentsInputs(
        wheel=audited.wheel.file,
        binaries=tuple(library.path for library in audited.audit.libraries),
        absent=tuple(map(valid_unicode, absent)),
        unshipped_licences=tuple(sorted(map(valid_unicode, licences))),
        waivers=recipes.waivers_for(run.target, "contents", "case-clash"),
    )
    return run.executor.run(CONTENTS, inputs)


CHECK = check_node("contents", _check)
