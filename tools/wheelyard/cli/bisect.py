"""`wheelyard bisect`: finds the commit that broke a target or a test."""

from __future__ import annotations

import argparse
import io
import tempfile
from pathlib import Path

from wheelyard.base import errors
from wheelyard.base.git import find_top
from wheelyard.base.text import escape_controls
from wheelyard.cli import common
from wheelyard.cli.progress import PlainProgress
from wheelyard.report.folder import claim_output_folder
from wheelyard.run.bisect import BEFORE_ANY_STEP, Bisection, Trial
from wheelyard.run.job import run_targets
from wheelyard.run.services import Request


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_selection(parser)
    parser.add_argument("good", metavar="GOOD", help="a commit at which the target passes")
    parser.add_argument("bad", metavar="BAD", help="a later commit at which it fails")
    parser.add_argument("test_args", nargs="*", metavar="-- ARGS", help="for pytest, such as -k NAME")


def execute(arguments: argparse.Namespace) -> int:
    project, names = common.project_of(arguments), common.selected_names(arguments)
    target = common.only_target(project, names)
    if not (top := find_top(project.root)):
        raise errors.UsageError(f"{project.root} is not in a git checkout", "Run it in a clone.")
    out = common.output_folder(arguments, project)
    request = Request("test", out / "bisect", test_args=tuple(arguments.test_args))

    with (
        claim_output_folder(out, keep_verdict=True),
        tempfile.TemporaryDirectory(prefix="wheelyard-bisect-") as scratch,
    ):
        clone = Path(scratch, top.name).resolve()

        def trial() -> Trial:
            try:  # each commit is built with its own settings
                then = common.project_of(arguments, clone / project.root.relative_to(top))
                stream = None if arguments.verbose else io.StringIO()
                progress = PlainProgress([target], stream, verbose=arguments.verbose)
                return Trial.of(run_targets(then, [common.only_target(then, names)], request, progress))
            except errors.UsageError as error:
                return Trial(BEFORE_ANY_STEP, error.cause)

        bisection = Bisection(top, clone, trial, lambda line: print(escape_controls(line), flush=True))
        suspects = bisection.search(arguments.good, arguments.bad)

    if len(suspects) == 1:
        print(
            f"\nThe first bad commit is {suspects[0]}\n  {escape_controls(bisection.describe(suspects[0]))}"
        )
        return errors.EXIT_OK
    print("\nCommits that do not build hide the first bad one. It is one of:")
    for commit in suspects:
        print(escape_controls(f"  {bisection.describe(commit)}"))
    return errors.EXIT_FAILED
