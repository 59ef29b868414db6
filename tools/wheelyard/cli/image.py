"""`wheelyard image`: makes, and perhaps pushes, the images of the targets."""

from __future__ import annotations

import argparse

from wheelyard.cli import common
from wheelyard.cli.run import run_and_report
from wheelyard.plan.targets import select_targets
from wheelyard.run.session import Request


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_selection(parser)
    parser.add_argument("--push", action="store_true", help="push them to the `registry` of the settings")


def execute(arguments: argparse.Namespace) -> int:
    project = common.project_of(arguments)
    targets = select_targets(project, common.selected_names(arguments), print)
    request = Request("image", common.output_folder(arguments, project), push=arguments.push)
    return run_and_report(project, targets, request, verbose=arguments.verbose)
