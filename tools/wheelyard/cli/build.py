from __future__ import annotations

import argparse

from wheelyard.cli import common
from wheelyard.cli.run import carry_out
from wheelyard.plan.targets import select_targets
from wheelyard.run.context import Request


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_selection(parser)


def execute(arguments: argparse.Namespace) -> int:
    project = common.project_of(arguments)
    targets = select_targets(project, common.selected_names(arguments))
    return carry_out(project, targets, Request("audit", common.output_folder(arguments, project)))
