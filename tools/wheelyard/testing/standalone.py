"""`wheelyard pytest`: one job in the current environment, and its reports."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from wheelyard import __version__
from wheelyard.base.errors import UsageError
from wheelyard.base.files import prepare_output_folder, remove_tree, write_atomically
from wheelyard.github import actions
from wheelyard.inside.wheelyard_runner import orders, supervisor
from wheelyard.report import junit, page
from wheelyard.report.write import write_outputs
from wheelyard.results.job import SuiteJob, encode_job
from wheelyard.results.report import FILE_NAME as REPORT_FILE
from wheelyard.results.report import Report
from wheelyard.results.suite import SuiteResult, read_results, results_folder


def coverage_sources(specs: Iterable[str]) -> dict[str, str]:
    """From `NAME` or `NAME=PATH` to the mapping of `SuiteJob.coverage`."""
    sources = {}
    for spec in specs:
        name, _, path = spec.partition("=")
        if not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(f"`{name}` is not an import name", "Write --cov NAME or --cov NAME=PATH.")
        folder = name.replace(".", "/")
        guesses = (f"{parent}{folder}{suffix}" for parent in ("src/", "") for suffix in ("", ".py"))
        sources[name] = path or next((guess for guess in guesses if Path(guess).exists()), folder)
    return sources


def _log_text(job: SuiteJob, suite: SuiteResult) -> str:
    settings = (f"{name} = {getattr(job, name)!r}" for name in job.__struct_fields__ if name != "timings")
    failures = (f"\n{test.outcome.upper()} {test.nodeid}\n{test.details}" for test in suite.failures)
    problems = (f"\n{each.message}\n{each.details}" for each in suite.problems)
    return "\n".join([*settings, *failures, *problems, "", suite.summary, ""])


def run_job(job: SuiteJob, out: Path, python: str, timings_path: Path | None) -> tuple[Report, int]:
    """The report, which is also written to `out`, and the exit code."""
    prepare_output_folder(out)
    results = results_folder(out, "")
    # If this run is killed, the last one's verdict must not pass for its own.
    for stale in (out / REPORT_FILE, out / junit.FILE_NAME, out / page.FILE_NAME, results):
        remove_tree(stale)
    write_atomically(results / orders.JOB_FILE, encode_job(job))
    with actions.commands_stopped():
        supervisor.main(str(results), python)
    suite = read_results(results)
    notes = []
    if not suite.whole:
        notes.append(f"This is shard {job.shard}; `wheelyard merge` judges the whole suite.")
    report = Report(
        ok=suite.ok,
        wheelyard=__version__,
        notes=notes,
        problems=[each.message for each in suite.problems],
        tests=suite.tests,
    )
    (out / "run.log").write_text(_log_text(job, suite), encoding="utf-8")
    write_outputs(report, out, {"": suite}, timings_path)
    return report, suite.exit_code
