"""A worker that runs its jobs on the calling thread."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar
from weakref import WeakKeyDictionary

from rota_protocol.client import ambient
from rota_protocol.journal import layout
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.spool import Spool
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Assignment, Dispatch, Outcome, OutcomeKind
from rota_protocol.system.home import Home
from rota_protocol.values import failures
from rota_workers.api.app import App
from rota_workers.api.current import Current
from rota_workers.cleanup.baseline import Baseline
from rota_workers.run import event_loop
from rota_workers.run.programs import Programs
from rota_workers.run.results import AttemptResult
from rota_workers.run.runner import Runner

T = TypeVar("T")

# Only the first worker of a test node runs the start hooks, so the others share what those left.
_baselines: WeakKeyDictionary[Home, Baseline] = WeakKeyDictionary()


class InlineWorker:
    def __init__(
        self, worker_id: str, pool: str, home: Home, app: App, folder: str, clock: Callable[[], float]
    ) -> None:
        self.id, self.pool, self._home, self._clock = worker_id, pool, home, clock
        layout.create(home.journal(worker_id), 1)
        self._journal = JournalWriter(home.journal(worker_id))
        self._printed: IO[str] = tempfile.TemporaryFile("w+", 1, "utf-8", errors="backslashreplace")  # noqa: SIM115
        baseline = _baselines.setdefault(home, Baseline())
        self.runner = Runner(app, Programs(folder, baseline, self._printed.fileno()), baseline)

    def take(self, dispatch: Dispatch) -> None:
        self._journal.forget(dispatch.runs[0].seq, dispatch.unsettled)
        self._execute(dispatch)
        if self._journal.horizon < dispatch.runs[-1].seq:
            Journal(self._journal.fileno()).read(revoke_through=dispatch.runs[-1].seq)

    def _execute(self, dispatch: Dispatch) -> None:
        for run in dispatch.runs:
            started = self._clock()
            if not self._journal.begin(
                run.seq, 0, started, dispatch.timeout, dispatch.kill_after, None, run.start_by
            ):
                return
            how, value, retry_after = outside_any_loop(functools.partial(self._call, dispatch, run))
            stop, has_output = self._journal.stop_asked(run.seq, 0), self._keep_output(run.seq)
            self._journal.finish(
                Outcome(run.seq, how, started, self._clock(), value, has_output, retry_after, stop), 0
            )
            if how and failures.unpack(value).type == "KeyboardInterrupt":
                raise KeyboardInterrupt
            if how is OutcomeKind.THROTTLED:
                return

    def _call(self, dispatch: Dispatch, run: Assignment) -> AttemptResult:
        attempt, outer = Current(dispatch.job, run, self.id, self._journal, 0, os.getpid()), ambient.attempt()
        ambient.set_attempt(attempt, True)
        try:
            with contextlib.redirect_stdout(self._printed), contextlib.redirect_stderr(self._printed):
                return self.runner.call(
                    dispatch.work, self.runner.target(dispatch.work), run.payload, attempt
                )
        finally:
            ambient.set_attempt(outer, True)

    def _keep_output(self, seq: int) -> bool:
        self._printed.seek(0)
        if text := self._printed.read():
            # A temporary file is never opened for appending, so the next write would land behind a hole.
            self._printed.seek(0)
            self._printed.truncate()
            with contextlib.closing(Spool(self._home.spool(self.id, seq))) as spool:
                spool.write(text.encode())
        return bool(text)

    def close(self) -> None:
        self._journal.close()
        self._printed.close()


def outside_any_loop(call: Callable[[], T]) -> T:
    """In an async test, or inside an async job, the thread's loop is taken, so the call gets another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(call).result()
            finally:
                thread.submit(event_loop.close)
    return call()
