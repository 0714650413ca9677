"""Ending what a stopped attempt leaves at work: processes, threads and tasks. Its key is held until then.

A thread cannot be killed. While one may be working the attempt gets no outcome, and ends with its worker.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.system import processes
from rota_protocol.values import failures
from rota_workers.api.current import Current
from rota_workers.process.capture import report
from rota_workers.run import event_loop
from rota_workers.run.results import AttemptResult

_THREAD_PATIENCE_S = 0.2
_LOOK_EVERY_S = 0.01


class Start(NamedTuple):
    """When an attempt began, and which threads there were."""

    ticks: int
    threads: list[threading.Thread]


class AttemptCleanup:
    """Make it once the app is loaded: the threads that exist by then are no job's."""

    def __init__(self, journal: JournalWriter) -> None:
        self._journal = journal
        self._resident = set(threading.enumerate())
        self._lingering: set[Current] = set()

    def end_all(self, attempt: Current, result: AttemptResult) -> None:
        """For an attempt that had the worker to itself. Exits the process if that is the only way."""
        if event_loop.has_tasks():  # they would wake in the next async run
            self._journal.ask_recycling()
        self._kill_children()
        give_up_at = time.monotonic() + _THREAD_PATIENCE_S
        while attempt.stop_asked and (self._threads() or event_loop.has_thread_working_for(attempt)):
            if time.monotonic() > give_up_at:
                where = failures.unpack(result[1]).traceback if result[0] else ""
                report(f"{where}rota: ending this worker, to stop its threads\n")
                os._exit(1)
            time.sleep(_LOOK_EVERY_S)

    def note_start(self) -> Start:
        return Start(processes.ticks_now(), threading.enumerate())

    async def await_leftovers(self, attempt: Current, start: Start, executing: Collection[Current]) -> None:
        """For one of several. What was born in its time may be a neighbour's, so the neighbours finish first."""
        import asyncio

        def is_young(pid: int) -> bool:
            return (processes.start_ticks(pid) or -1) >= start.ticks

        self._lingering.add(attempt)
        while (
            event_loop.has_thread_working_for(attempt)
            or any(thread not in start.threads for thread in self._threads())
            or any(is_young(child.pid) and processes.is_alive(child) for child in processes.children())
        ):
            if self._lingering.issuperset(executing):
                self._kill_children()
            await asyncio.sleep(_LOOK_EVERY_S)
        self._lingering.remove(attempt)

    def _threads(self) -> list[threading.Thread]:
        return [
            thread
            for thread in threading.enumerate()
            # A dummy stands for a thread of C code that once called Python, and is listed for ever.
            if thread not in self._resident
            and not thread.name.startswith((event_loop.THREAD_PREFIX, "Dummy-"))
        ]

    def _kill_children(self) -> None:
        if processes.children():
            # Those that the app keeps cannot be told from the attempt's, and it may miss them.
            self._journal.ask_recycling()
            processes.kill_all(processes.children, await_forbidden=True)
