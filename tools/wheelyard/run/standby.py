"""A step's program, started before its job exists, so that its container starts while other work goes on."""

from __future__ import annotations

import dataclasses
import fcntl
import os
import threading
from concurrent.futures import Future, wait
from pathlib import Path

from wheelyard.engines.protocol import Command, Engine, Exit
from wheelyard.inside.wheelyard_steps.jobs import GATE_FILE
from wheelyard.run.logs import StepLog


class Standby:
    """The program waits for a lock on the gate. It goes on only if the gate then holds something."""

    def __init__(self, engine: Engine, command: Command, work: Path, delay: float) -> None:
        self.command = command
        self._gate = (work / GATE_FILE).open("wb", buffering=0)
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        self._log: StepLog | None = None
        self._opened = threading.Event()
        self._ended: Future[Exit] = Future()
        threading.Thread(target=self._run, args=(engine, delay), daemon=True).start()

    def _run(self, engine: Engine, delay: float) -> None:
        if self._opened.wait(delay) and not self._log:
            self._ended.set_result(Exit(0))
            return
        waiting = dataclasses.replace(self.command, argv=[*self.command.argv, GATE_FILE], begun=self._opened)
        try:
            self._ended.set_result(engine.run(waiting, self))
        except BaseException as error:
            self._ended.set_exception(error)

    def write(self, data: bytes) -> None:
        if self._log:
            self._log.write(data)

    def _open(self) -> None:
        if not self._opened.is_set():
            fcntl.flock(self._gate, fcntl.LOCK_UN)
            self._gate.close()
            self._opened.set()

    def proceed(self, log: StepLog) -> Exit | None:
        """How the job ended, or None if the program did not live to take it."""
        if self._ended.done():
            return None
        self._log = log
        self._gate.write(b"go")
        self._open()
        ended = self._ended.result()
        return None if os.path.exists(self._gate.name) else ended

    def dismiss(self) -> None:
        self._open()
        wait([self._ended])
