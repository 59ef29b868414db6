"""Arrangements for a test process to leave its stack and its output behind, however it dies."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import signal
from collections.abc import Iterable
from typing import IO, Any, NoReturn

from .. import processes
from .journal import Journal, open_for_process


class CrashRecorder:
    def __init__(self, folder: str) -> None:
        self.journal = Journal(folder)
        self._folder = folder
        self._pid = os.getpid()
        self._stack = open_for_process(folder, "stack")
        processes.die_with_parent()
        self.catch_faults()
        signal.signal(processes.STACK_SIGNAL, signal.SIG_IGN)  # what remains when Python has shut down
        faulthandler.register(processes.STACK_SIGNAL, self._stack)
        faulthandler.register(processes.FATAL_STACK_SIGNAL, self._stack, chain=True)
        self._catch_hard_exits()
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def catch_faults(self) -> None:
        """Call again whenever pytest has pointed the fault handler elsewhere."""
        faulthandler.enable(self._stack)

    def _leave_to_parent(self) -> None:
        faulthandler.unregister(processes.STACK_SIGNAL)
        faulthandler.enable(2)

    def _catch_hard_exits(self) -> None:
        real_exit = os._exit

        def exit_with_stack(status: int) -> NoReturn:
            if os.getpid() == self._pid:
                with contextlib.suppress(OSError):
                    faulthandler.dump_traceback(self._stack)
            real_exit(status)

        exit_with_stack.__module__, exit_with_stack.__qualname__ = "os", "_exit"  # stays picklable
        os._exit = exit_with_stack
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            # C's exit() then runs raise(STACK_SIGNAL), with no Python code involved.
            libc = ctypes.CDLL(None)
            libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(processes.STACK_SIGNAL), None)

    def keep_captured_output(self, streams: Iterable[tuple[str, int, IO[Any]]]) -> None:
        """Put named files under pytest's nameless ones: an abort's reason is in the captured stderr."""
        for name, descriptor, nameless in streams:
            named = open_for_process(self._folder, f"std{name}")
            os.dup2(named, nameless.fileno(), inheritable=False)
            os.dup2(named, descriptor)
            os.close(named)


@functools.cache
def crash_recorder(folder: str) -> CrashRecorder:
    """Return this process's one crash recorder."""
    return CrashRecorder(folder)
