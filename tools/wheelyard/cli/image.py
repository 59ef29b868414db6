"""`wheelyard image`: makes, and perhaps pushes, the images of the targets."""

from __future__ import annotations

import argparse
from pathlib import Path

from wheelyard.base.errors import EXIT_OK, UsageError
from wheelyard.base.generated import write_generated
from wheelyard.cli import common
from wheelyard.cli.run import run_and_report
from wheelyard.plan.targets import select_targets
from wheelyard.release.dockerfile import dockerfile, is_generated
from wheelyard.run.services import Request


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_selection(parser)
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--push", action="store_true", help="push them to the `registry` of the settings")
    instead.add_argument(
        "--dockerfile",
        nargs="?",
        const="-",
        metavar="FILE",
        help="build nothing, and write one target's toolchain as a Dockerfile (default: to standard output)",
    )


def _write_dockerfile(text: str, destination: str) -> None:
    path = Path(destination)
    if destination == "-":
        print(text, end="")
    elif path.is_file() and not is_generated(path.read_text(errors="replace")):
        raise UsageError(f"{path} is not a Dockerfile that wheelyard wrote", "Name a new file.")
    else:
        write_generated(path, text, print)
        print(f"Wrote {path}")


def execute(arguments: argparse.Namespace) -> int:
    project = common.project_of(arguments)
    if arguments.dockerfile is not None:
        target = common.only_target(project, common.selected_names(arguments))
        _write_dockerfile(dockerfile(target, project.root), arguments.dockerfile)
        return EXIT_OK
    targets = select_targets(project, common.selected_names(arguments))
    request = Request("image", common.output_folder(arguments, project), push=arguments.push)
    return run_and_report(project, targets, request, verbose=arguments.verbose)
