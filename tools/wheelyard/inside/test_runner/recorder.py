"""Writes the start and the result of each test to the journal, in the process that runs it."""

from __future__ import annotations

import os
from collections.abc import Generator
from time import perf_counter

import pytest

from ..messages import OPENED_VARIABLE
from ..messages.job_spec import RoundSpec
from . import outcomes
from .imports import stray_imports
from .journal import Journal, shortened
from .selection import ShardSelection


class Recorder:
    def __init__(
        self, selection: ShardSelection, folder: str, round_spec: RoundSpec, journal: Journal
    ) -> None:
        self._selection = selection
        self._job = round_spec["job"]
        self._journal = journal
        self._reports: list[pytest.TestReport] = []
        self._failed_reports = 0
        self._opened_file = f"{folder}/opened"  # which a test's child creates, if it opens a device
        self._watches_device = False
        self._saw_device_open = False
        self._clock = perf_counter  # out of reach of libraries that freeze time in every module

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        identity = self._selection.identities.get(item)
        if identity is None:
            self._journal.write("problem", shortened(f"{item.nodeid} was run, but never collected"))
            return (yield)
        self._reports = []
        self._journal.write("running", identity.file, identity.key, item.location[1])
        self._watches_device = identity.gpu and not self._saw_device_open
        if self._watches_device:
            os.environ[OPENED_VARIABLE] = self._opened_file
        started = self._clock()
        handled = yield
        os.environ.pop(OPENED_VARIABLE, None)
        self._journal.write("result", round(self._clock() - started, 5), outcomes.of_test(self._reports))
        return handled

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if self._watches_device and report.when == "call" and not report.skipped:
            self._look_for_open_device()
        if report.outcome == "failed":  # said at once, in case the teardown kills the process
            self._failed_reports += 1
            self._journal.write("failing", outcomes.describe([report], report))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._failed_reports += report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._check_imports()
        self._journal.write("waiting")
        return (yield)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._journal.write("stopped", shortened(excinfo.exconly()))

    def pytest_internalerror(self, excrepr: object) -> None:
        self._journal.write("internal_error", shortened(str(excrepr)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        self._check_imports()
        self._journal.write("finishing", 0 < session.testsfailed <= self._failed_reports)
        return (yield)

    def _look_for_open_device(self) -> None:
        from .driver import has_opened_device

        vendor = self._job.vendor
        if os.path.exists(self._opened_file) or (vendor and has_opened_device(vendor)):
            self._saw_device_open = True
            self._journal.write("opened")

    def _check_imports(self) -> None:
        for message in stray_imports(self._job.wheel_modules):
            self._journal.write("problem", shortened(message))
