"""`wheelyard test`: the main job, perhaps on the wheels of another run."""

from __future__ import annotations

import argparse
from pathlib import Path

from wheelyard.base.errors import WheelyardError
from wheelyard.cli import common, run
from wheelyard.plan.selection import parse_selection
from wheelyard.plan.targets import select_targets
from wheelyard.results.report import read_report
from wheelyard.run.session import EarlierRun


def configure(parser: argparse.ArgumentParser) -> None:
    run.configure(parser)
    parser.add_argument(
        "--from", dest="wheels_from", type=Path, metavar="DIR", help="test the wheels in this output folder"
    )


def execute(arguments: argparse.Namespace) -> int:
    if not arguments.wheels_from:  # which may be the output folder itself
        common.withdraw_last_verdict(arguments)
    project, names = common.project_of(arguments), common.selected_names(arguments)
    earlier = None
    if arguments.wheels_from:
        folder = arguments.wheels_from.resolve()
        earlier = EarlierRun(folder, read_report(folder))
        if not parse_selection(project, names).names_targets:
            if not earlier.report.targets:
                raise WheelyardError(
                    f"{folder} holds no wheels", "Name the output folder of `wheelyard build`."
                )
            names += [target.id for target in earlier.report.targets]
    targets = select_targets(project, names)
    request = run.testing_request(arguments, project, earlier)
    return run.run_and_report(project, targets, request, verbose=arguments.verbose)
