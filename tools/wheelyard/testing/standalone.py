"""`wheelyard pytest`: one job in the current environment, and its reports."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from wheelyard import __version__
from wheelyard.errors import UsageError
from wheelyard.files import prepare_output_folder, remove_tree
from wheelyard.inside.wheelyard_runner import supervisor
from wheelyard.report import junit, model, page
from wheelyard.report.github import commands_stopped
from wheelyard.report.write import write_outputs
from wheelyard.testing.job import Job, write_job
from wheelyard.testing.results import SuiteResult, read_results, results_folder


def coverage_sources(specs: Iterable[str]) -> dict[str, str]:
    """From `NAME` or `NAME=PATH` to the mapping of `Job.coverage`."""
    sources = {}
    for spec in specs:
        name, _, path = spec.partition("=")
        if not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(f"`{name}` is not an import name", "Write --cov NAME or --cov NAME=PATH.")
        folder = name.replace(".", "/")
        guesses = (f"{parent}{folder}{suffix}" for parent in ("src/", "") for suffix in ("", ".py"))
        sources[name] = path or next((guess for guess in guesses if Path(guess).exists()), folder)
    return sources


def log_text(job: Job, suite: SuiteResult) -> str:
    settings = (f"{name} = {getattr(job, name)!r}" for name in job.__struct_fields__ if name != "timings")
    failures = (f"\n{test.outcome.upper()} {test.nodeid}\n{test.details}" for test in suite.failures)
    problems = (f"\n{each.message}\n{each.details}" for each in suite.problems)
    return "\n".join([*settings, *failures, *problems, "", suite.summary, ""])


def run_job(job: Job, out: Path, python: str, timings_path: Path | None) -> tuple[model.Report, int]:
    """The report, which is also written to `out`, and the exit code."""
    prepare_output_folder(out)
    results = results_folder(out, "")
    # If this run is killed, the last one's verdict must not pass for its own.
    for stale in (out / model.FILE_NAME, out / junit.FILE_NAME, out / page.FILE_NAME, results):
        remove_tree(stale)
    write_job(job, results)
    with commands_stopped(os.environ):
        supervisor.main(str(results), python)
    suite = read_results(results)
    report = model.Report(
        ok=suite.ok,
        wheelyard=__version__,
        notes=[]
        if suite.whole
        else [f"This is shard {job.shard}; `wheelyard merge` judges the whole suite."],
        problems=[each.message for each in suite.problems],
        tests=suite.tests,
    )
    (out / "run.log").write_text(log_text(job, suite), encoding="utf-8")
    write_outputs(report, out, {"": suite}, timings_path)
    return report, suite.exit_code
