"""`wheelyard stale`: triages issues and pull requests."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path

from wheelyard.base import errors
from wheelyard.base.text import escape_controls
from wheelyard.config.load import load_project
from wheelyard.github import actions
from wheelyard.triage import client, summary, sweep, tracker


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print each decision, and write nothing")
    parser.epilog = "Reads GITHUB_REPOSITORY, GITHUB_TOKEN and GITHUB_API_URL."


def execute(arguments: argparse.Namespace) -> int:
    dry_run: bool = arguments.dry_run
    settings = load_project(Path.cwd()).settings().stale
    clock = client.Clock()
    issues = tracker.from_environment(settings, clock, needs_token=not dry_run)

    def show(outcome: sweep.Outcome) -> None:
        if dry_run or outcome.action != "leave":
            print(escape_controls(summary.outcome_line(outcome, dry_run)), flush=True)

    with contextlib.closing(issues.client), actions.commands_stopped():
        result = sweep.Sweep(issues, settings, clock, dry_run).run(show)
        for line in summary.closing_lines(result, issues.client.requests, dry_run):
            print(escape_controls(line))
    actions.append_summary(summary.markdown(result, issues.client.requests, dry_run))
    if result.stopped_by and not isinstance(result.stopped_by, client.OutOfBudget):
        raise result.stopped_by
    failed = any(outcome.action == "failed" for outcome in result.outcomes)
    return errors.EXIT_FAILED if failed else errors.EXIT_OK
