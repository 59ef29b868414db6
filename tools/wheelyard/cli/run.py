from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from wheelyard.cli import common
from wheelyard.cli.progress import open_progress
from wheelyard.cli.summary import print_ending
from wheelyard.config.load import Project
from wheelyard.errors import UsageError
from wheelyard.plan.targets import Target, select_targets
from wheelyard.run.context import Request
from wheelyard.run.main_job import run_targets
from wheelyard.testing.job import Shard, parse_shard
from wheelyard.testing.timings import read_timings


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_selection(parser)
    parser.add_argument("--shard", metavar="I/N", help="run this part of each suite; `merge` joins the parts")
    parser.add_argument(
        "--timings", type=Path, metavar="FILE", help="an earlier timings.json, to balance shards"
    )
    parser.add_argument("test_args", nargs="*", metavar="-- ARGS", help="more arguments for pytest")


def testing_request(
    arguments: argparse.Namespace, project: Project, wheels_from: Path | None = None
) -> Request:
    if arguments.shard and arguments.test_args:
        raise UsageError(
            "shards with arguments of their own could be merged into a false proof",
            "Put the arguments in `test.args`, or leave out --shard.",
        )
    if arguments.timings:
        read_timings(arguments.timings)  # so that a bad file is refused before anything is built
    return Request(
        "test",
        common.output_folder(arguments, project),
        shard=parse_shard(arguments.shard) if arguments.shard else Shard(),
        timings=arguments.timings,
        test_args=tuple(arguments.test_args),
        wheels_from=wheels_from,
    )


def carry_out(project: Project, targets: Sequence[Target], request: Request) -> int:
    with open_progress([target.id for target in targets]) as progress:
        ending = run_targets(project, targets, request, progress)
    print_ending(ending, request)
    return ending.exit_code


def execute(arguments: argparse.Namespace) -> int:
    project = common.project_of(arguments)
    targets = select_targets(project, common.selected_names(arguments))
    return carry_out(project, targets, testing_request(arguments, project))
