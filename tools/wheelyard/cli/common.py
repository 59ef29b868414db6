"""The flags that the commands about targets share, and the settings that they stand for."""

from __future__ import annotations

import argparse
from pathlib import Path

from wheelyard.base.errors import UsageError, WheelyardError
from wheelyard.config.layers import layer_setting
from wheelyard.config.load import Project, find_root, load_project
from wheelyard.config.model import ENGINES
from wheelyard.plan.selection import parse_selection, split_names
from wheelyard.plan.targets import Target, select_targets
from wheelyard.report.folder import withdraw_verdict
from wheelyard.results.report import EarlierRun, read_report

DEFAULT_OUT = "wheelyard-out"


def add_selection(parser: argparse.ArgumentParser, *, output_folder: bool = True) -> None:
    parser.add_argument(
        "--with",
        dest="names",
        metavar="LIST",
        action="append",
        help="Pythons, variants, axis values and profiles, such as py311,cuda12,debug (default: $WHEELYARD)",
    )
    parser.add_argument("--engine", choices=ENGINES, help="where steps run (default: auto)")
    parser.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="jobs at once (default: by CPUs and memory)"
    )
    parser.add_argument("--force", action="store_true", help="run every step again; images are kept")
    if output_folder:
        parser.add_argument(
            "--out", type=Path, metavar="DIR", help=f"the output folder (default: {DEFAULT_OUT})"
        )


def add_test_machine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--test-on", metavar="PLACE", help="where the tests run: ssh://HOST, kubernetes or here"
    )


def selected_names(arguments: argparse.Namespace) -> list[str]:
    return split_names(None if arguments.names is None else ",".join(arguments.names))


def project_of(arguments: argparse.Namespace, folder: Path | None = None) -> Project:
    given = {
        "--engine": (("engine",), arguments.engine),
        "--jobs": (("jobs",), arguments.jobs),
        "--force": (("cache",), False if arguments.force else None),
        "--test-on": (("test", "on"), getattr(arguments, "test_on", None)),
    }
    flags = [layer_setting(flag, key, value) for flag, (key, value) in given.items() if value is not None]
    return load_project(folder or Path.cwd(), flags)


def withdraw_last_verdict(arguments: argparse.Namespace) -> None:
    """Remove the last run's verdict. This comes first, since even bad settings stop a run early."""
    start = Path.cwd().resolve()
    try:
        root = find_root(start)
    except UsageError:  # loading the settings is about to say so
        root = next(
            (folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()), start
        )
    withdraw_verdict(arguments.out or root / DEFAULT_OUT)


def output_folder(arguments: argparse.Namespace, project: Project) -> Path:
    out = Path(arguments.out or project.root / DEFAULT_OUT).resolve()
    if out == project.root or out in project.root.parents or out.is_file():
        raise UsageError(f"{out} cannot be the output folder", "Name a folder of its own with --out.")
    return out


def earlier_run(folder: Path, project: Project, names: list[str]) -> tuple[EarlierRun, list[str]]:
    """Return the run that `--from` names, and the selection, which is that run's targets unless it names
    some.
    """
    earlier = EarlierRun(folder.resolve(), read_report(folder.resolve()))
    if parse_selection(project, names).names_targets:
        return earlier, names
    if not earlier.report.targets:
        raise WheelyardError(
            f"{earlier.folder} holds no wheels", "Name the output folder of `wheelyard build`."
        )
    return earlier, [*names, *(target.id for target in earlier.report.targets)]


def only_target(project: Project, names: list[str]) -> Target:
    first, *others = select_targets(project, names)
    if others:
        listed = ", ".join(str(target.id) for target in (first, *others))
        raise UsageError(f"this needs one target, and these are selected: {listed}", "Name one of them.")
    return first
