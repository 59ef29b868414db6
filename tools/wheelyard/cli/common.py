"""The flags that the commands about targets share, and the settings that they stand for."""

from __future__ import annotations

import argparse
from pathlib import Path

from wheelyard.base.errors import UsageError
from wheelyard.config.layers import layer_setting
from wheelyard.config.load import Project, load_project
from wheelyard.plan.selection import split_names
from wheelyard.plan.targets import Target, select_targets


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--with",
        dest="names",
        metavar="LIST",
        action="append",
        help="Pythons, variants, axis values and profiles, such as py311,cuda12,debug (default: $WHEELYARD)",
    )
    parser.add_argument(
        "--engine", choices=("auto", "docker", "host"), help="where steps run (default: auto)"
    )
    parser.add_argument(
        "-j", "--jobs", type=int, metavar="N", help="jobs at once (default: by CPUs and memory)"
    )
    parser.add_argument("--force", action="store_true", help="run every step again; images are kept")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the output folder (default: wheelyard-out)")


def selected_names(arguments: argparse.Namespace) -> list[str]:
    return split_names(None if arguments.names is None else ",".join(arguments.names))


def project_of(arguments: argparse.Namespace, folder: Path | None = None) -> Project:
    given = {
        "--engine": ("engine", arguments.engine),
        "--jobs": ("jobs", arguments.jobs),
        "--force": ("cache", False if arguments.force else None),
    }
    flags = [layer_setting(flag, (key,), value) for flag, (key, value) in given.items() if value is not None]
    return load_project(folder or Path.cwd(), flags)


def output_folder(arguments: argparse.Namespace, project: Project) -> Path:
    out = Path(arguments.out or project.root / "wheelyard-out").resolve()
    if out == project.root or out in project.root.parents or out.is_file():
        raise UsageError(f"{out} cannot be the output folder", "Name a folder of its own with --out.")
    return out


def only_target(project: Project, names: list[str]) -> Target:
    first, *others = select_targets(project, names)
    if others:
        listed = ", ".join(str(target.id) for target in (first, *others))
        raise UsageError(f"this needs one target, and these are selected: {listed}", "Name one of them.")
    return first
