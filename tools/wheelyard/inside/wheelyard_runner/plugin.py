"""The plugin that every pytest process of a round loads; it sets up the parts. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest

from .bats import BatsPlugin
from .economy import Economy
from .journal import Journal, shortened
from .lastwords import last_words
from .orders import Orders, read_orders
from .recorder import Recorder
from .selection import Selection

_ORDERS = pytest.StashKey[Orders]()


class Refusals:
    """Tells the supervisor why pytest would not start."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def _watch(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except pytest.UsageError as error:
            lines = "\n".join(str(each) for each in error.args).splitlines()
            reason = "\n".join(
                line.removeprefix("pytest.main(): error: ")
                for line in lines
                if not line.startswith("usage: ")
            )
            self._journal.write("refused", "usage", shortened(f"pytest refused its arguments: {reason}"))
            raise
        except Exception as error:
            self._journal.write("refused", "suite", shortened(f"pytest could not start: {error}"))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, object, object]:
        return (yield from self._watch())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, object, object]:
        return (yield from self._watch())


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("wheelyard").addoption("--wheelyard-round", help="set by wheelyard's supervisor")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    folder = early_config.known_args_namespace.wheelyard_round
    orders = early_config.stash[_ORDERS] = read_orders(folder)
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)  # a worker, which must be killable with its children and without its siblings
    last_words(folder).keep_captured_output(early_config.pluginmanager.getplugin("capturemanager"))
    if orders["job"]["coverage"]:
        from .covering import measure

        measure(early_config, orders)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    orders = config.stash[_ORDERS]
    config.option.continue_on_collection_errors = True
    if orders["maxfail"]:
        config.option.maxfail = orders["maxfail"]
    if hasattr(config.option, "numprocesses") and not hasattr(config, "workerinput"):
        if orders["retry"] or orders["job"]["workers"] == 1:
            config.option.numprocesses = 0
        config.option.maxworkerrestart = "0"  # the supervisor starts the next round instead
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    folder = config.option.wheelyard_round
    orders = config.stash[_ORDERS]
    words = last_words(folder)
    words.catch_faults()
    config.addinivalue_line("markers", "gpu: needs a GPU, and is reported as not run where there is none")
    distributes = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    if distributes and not config.option.collectonly:
        from .workers import Controller

        config.pluginmanager.register(Controller(folder, orders["job"], words.journal))
        words.journal.write("configured", "controller", config.option.maxfail)
        return
    selection = Selection(config, folder, orders, words.journal)
    for part in (BatsPlugin(orders["job"]["bats"]), selection, Recorder(selection, orders, words.journal)):
        config.pluginmanager.register(part)
    words.journal.write("configured", "tester", config.option.maxfail)


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    config.pluginmanager.register(Economy(config, sharded=config.stash[_ORDERS]["job"]["shard"]["count"] > 1))


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config: pytest.Config) -> None:
    words = last_words(config.option.wheelyard_round)
    words.catch_faults()
    words.journal.write("dismissed")
