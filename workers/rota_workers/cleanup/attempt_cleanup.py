"""Ending the processes, threads and tasks that a stopped attempt leaves running. Its key is held until then.

A thread cannot be killed. If one keeps running, the attempt gets no outcome and its worker must exit.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.system import processes
from rota_protocol.values import failures
from rota_workers.api.current import Current
from rota_workers.process.capture import report
from rota_workers.run import event_loop
from rota_workers.run.results import AttemptResult
from rota_workers.threads.job_thread import is_job_thread

_THREAD_TIMEOUT_S = 0.2
POLL_EVERY_S = 0.01
# These start their background threads on first use, which may be during any run.
_TELEMETRY_PACKAGES = ("sentry_sdk.", "opentelemetry.")


class Start(NamedTuple):
    """When an attempt began, and which threads there were."""

    ticks: int
    threads: list[threading.Thread]


class AttemptCleanup:
    """Make it once the app is loaded: the threads that exist by then belong to the app, not to a job."""

    def __init__(self, journal: JournalWriter, before_exit: Callable[[], None]) -> None:
        self._journal, self._before_exit = journal, before_exit
        self._app_threads = set(threading.enumerate())
        # Stopped attempts that are waiting for what they left running to end.
        self._waiting: set[Current] = set()

    def end_all(self, attempt: Current, result: AttemptResult) -> None:
        """For an attempt that had the worker to itself. Exits the process if that is the only way."""
        if event_loop.has_tasks():  # they would resume during the next async run
            self._journal.ask_recycling()
        self._kill_children()
        give_up_at = time.monotonic() + _THREAD_TIMEOUT_S
        while attempt.stop_asked and (
            self._threads_started_by_jobs() or event_loop.has_thread_working_for(attempt)
        ):
            if time.monotonic() > give_up_at:
                where = failures.unpack(result[1]).traceback if result[0] else ""
                report(f"{where}rota: ending this worker, to stop its threads\n")
                self._before_exit()
                os._exit(1)
            time.sleep(POLL_EVERY_S)

    def note_start(self) -> Start:
        return Start(processes.ticks_now(), threading.enumerate())

    def has_leftovers(self, attempt: Current, start: Start, executing: Collection[Current]) -> bool:
        """For an attempt that shares the worker, which asks until no thread or child that began after it is left.

        Those may belong to another attempt, so children are killed only when every attempt is waiting so.
        """

        def is_newer(pid: int) -> bool:
            return (processes.start_ticks(pid) or -1) >= start.ticks

        self._waiting.add(attempt)
        if (
            event_loop.has_thread_working_for(attempt)
            or any(thread not in start.threads for thread in self._threads_started_by_jobs())
            or any(is_newer(child.pid) and processes.is_alive(child) for child in processes.children())
        ):
            if self._waiting.issuperset(executing):
                self._kill_children()
            return True
        self._waiting.remove(attempt)
        return False

    def _threads_started_by_jobs(self) -> list[threading.Thread]:
        return [
            thread
            for thread in threading.enumerate()
            # Python lists a C thread that once called into it as "Dummy-N", even after it has ended.
            if thread not in self._app_threads
            and not is_job_thread(thread)
            and not thread.name.startswith((event_loop.THREAD_PREFIX, "Dummy-"))
            and not _is_telemetrys(thread)
        ]

    def _kill_children(self) -> None:
        if processes.children():
            # The app's own children cannot be told from the attempt's. It may need them, so it is loaded anew.
            self._journal.ask_recycling()
            processes.kill_all(processes.children, await_forbidden=True)


def _is_telemetrys(thread: threading.Thread) -> bool:
    """Some of those threads have no name, so they are known by the function that they run."""
    module = getattr(getattr(thread, "_target", None), "__module__", None)
    return str(module).startswith(_TELEMETRY_PACKAGES)
