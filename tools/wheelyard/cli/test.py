from __future__ import annotations

import argparse
from pathlib import Path

from wheelyard.cli import common, run
from wheelyard.errors import WheelyardError
from wheelyard.plan.selection import parse_selection
from wheelyard.plan.targets import select_targets
from wheelyard.report.model import read_report


def configure(parser: argparse.ArgumentParser) -> None:
    run.configure(parser)
    parser.add_argument(
        "--from", dest="wheels_from", type=Path, metavar="DIR", help="test the wheels in this output folder"
    )


def execute(arguments: argparse.Namespace) -> int:
    project, names = common.project_of(arguments), common.selected_names(arguments)
    folder = arguments.wheels_from and arguments.wheels_from.resolve()
    if folder and not parse_selection(project, names).names_targets:
        if not (built := [target.id for target in read_report(folder).targets]):
            raise WheelyardError(f"{folder} holds no wheels", "Name the output folder of `wheelyard build`.")
        names += built
    return run.carry_out(
        project, select_targets(project, names), run.testing_request(arguments, project, folder)
    )
