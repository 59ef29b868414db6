"""The entry point. A command's module is imported only when it is the one that runs.

Each command is `wheelyard.cli.<name>`, with `configure(parser)` and `execute(arguments) -> exit code`.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from wheelyard import __version__
from wheelyard.base import errors

_CLEANING_SECONDS = 3
# At Python's own few hundred, a run with nothing to do spends much of its time collecting no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
COMMANDS = {
    "run": "build images and wheels, audit them, and test them in clean containers",
    "watch": "after each save, build and test a draft: quick, and no proof",
    "build": "the same as `run`, without the tests",
    "image": "build the toolchain and test images only",
    "test": "run the test step, on this project's wheels or those of another run",
    "kit": "write one file that tests a wheel on any machine that has Python",
    "plan": "list the targets and their steps, running nothing",
    "config": "show each setting and where its value came from",
    "check": "try any Linux wheel on the oldest glibc, processor, Python and requirements that it claims",
    "audit": "prove what is inside any wheel",
    "pytest": "run a test suite in the current environment, sharded and crash-proof",
    "merge": "join the output folders of shards and prove that they are whole",
    "style": "run formatters and linters",
    "release": "stage, verify and publish proven wheels",
    "ci": "work out the matrix and the verdict of a GitHub workflow",
    "stale": "triage stale issues and pull requests on GitHub",
    "init": "write settings for the project in this folder",
    "doctor": "check the engine, disk, GPUs and toolkits of this machine",
    "lock": "refresh the locked conda-forge packages",
    "shell": "open the build or test environment of a target",
    "bisect": "find the commit that broke a target or a test",
    "cache": "show or prune what wheelyard keeps",
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wheelyard",
        description="Build, prove and release CPU, CUDA and ROCm wheels and images.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"wheelyard {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"wheelyard.cli.{name}")
            module.configure(command)
            command.add_argument(
                "--verbose", action="store_true", help="show the steps' output as it comes, and each command"
            )
            command.set_defaults(execute=module.execute)
    return parser


def _show_commands() -> None:
    """Log the commands that run on this machine. A step's own commands are in its output."""
    logger = logging.getLogger("wheelyard")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())


def _dispatch(words: Sequence[str]) -> int:
    chosen = words[0] if words else None
    if chosen and not chosen.startswith("-") and chosen not in COMMANDS:
        raise errors.UsageError(
            f"unknown command `{chosen}`{errors.did_you_mean(chosen, COMMANDS)}",
            "`wheelyard --help` lists the commands.",
        )
    arguments = _parser(chosen).parse_args(words)
    if arguments.verbose:
        _show_commands()
    exit_code: int = arguments.execute(arguments)
    sys.stdout.flush()
    return exit_code


def explain(error: errors.WheelyardError) -> int:
    print(f"wheelyard: error: {error.cause}", file=sys.stderr)
    if error.remedy:
        print(error.remedy, file=sys.stderr)
    return error.exit_code


def guarded(command: Callable[[], int]) -> int:
    """Run a command, and turn its errors into messages and exit codes."""
    try:
        return command()
    except errors.WheelyardError as error:
        return explain(error)
    except KeyboardInterrupt:
        print("wheelyard: interrupted", file=sys.stderr)
        return errors.EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as with `| head`; Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return errors.EXIT_FAILED
    except OSError as error:
        return explain(errors.from_os_error(error))


def main(words: Sequence[str]) -> int:
    return guarded(lambda: _dispatch(words))


def _interrupt_on_signals() -> None:
    """Turn SIGINT and SIGTERM into KeyboardInterrupt.

    Under nox, SIGTERM follows Ctrl-C at once; it must not break into the cleaning up that has begun.
    """
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _CLEANING_SECONDS:
            last = time.monotonic()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def set_up_process() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _interrupt_on_signals()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def console_main() -> NoReturn:
    set_up_process()
    sys.exit(main(sys.argv[1:]))
