"""The plugin of pytest-xdist's controller: devices for the workers, the scheduler, and how workers ended."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Generator
from typing import Any

import pytest

from ..messages.job_spec import SuiteJob
from . import internals
from .devices import worker_environments
from .journal import Journal, shortened
from .scheduler import Scheduler

_EXIT_SECONDS = 60


class Controller:
    def __init__(self, folder: str, job: SuiteJob, journal: Journal) -> None:
        self._folder = folder
        self._job = job
        self._journal = journal
        self._workers = 0
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: list[Any]) -> None:
        if not all(spec.popen for spec in specs) or config.getoption("dist") == "each":
            raise pytest.UsageError("workers must be local and share the tests: drop --tx and --dist=each")
        job = self._job
        environments = worker_environments(job.vendor, job.devices, len(specs), job.workers_per_device)
        del specs[len(environments) :]
        for spec, environment in zip(specs, environments, strict=True):
            spec.env.update(environment)
        self._workers = len(specs)
        internals.allow_workers_to_exit(config, _EXIT_SECONDS)

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        self._processes[gateway.id] = internals.worker_process(gateway)

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler:
        return Scheduler(self._folder, self._workers, config.getoption("dist"), self._journal)

    def pytest_internalerror(self, excrepr: object) -> None:
        self._journal.write("internal_error", shortened(str(excrepr)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            for process in self._processes.values():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._journal.write("worker_exit", process.pid, process.wait(1))
            self._journal.write("finishing", False)
