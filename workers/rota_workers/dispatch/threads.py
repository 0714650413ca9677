"""Executing plain functions at the same time, each in one of the worker's threads.

Those threads only call jobs. The main thread keeps the socket and the journal, starts and ends every run, and
passes on requests to stop.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic, sleep

from rota_protocol.client import ambient
from rota_protocol.messages.work import Assignment, Dispatch, OutcomeKind, Work
from rota_workers.cleanup import log_locks
from rota_workers.cleanup.attempt_cleanup import POLL_EVERY_S
from rota_workers.cleanup.process_state import ProcessState
from rota_workers.cleanup.recycling import Recycling
from rota_workers.dispatch.attempts import Attempts
from rota_workers.dispatch.lanes import Lanes, SharedRun
from rota_workers.dispatch.outcomes import MOST_BATCH_BYTES
from rota_workers.process.capture import Capture
from rota_workers.process.supervisor_watch import SupervisorWatch
from rota_workers.process.wakeup import Wakeup
from rota_workers.run.results import AttemptResult
from rota_workers.run.runner import Runner
from rota_workers.threads.interrupt import ThreadInterrupt
from rota_workers.threads.job_thread import JobThread

_SHORT_S = 0.015


@dataclass
class Threads:
    """A thread is started when a run first needs it. A dispatch may have more runs than there are free threads."""

    most: int
    lanes: Lanes
    runner: Runner
    attempts: Attempts
    state: ProcessState
    recycling: Recycling
    capture: Capture
    supervisor: SupervisorWatch
    wakeup: Wakeup
    revoke_unstarted: Callable[[Dispatch], None]
    notify_scheduler: Callable[[], object]
    # The last used is used first, so that few threads have connections and memory of their own.
    _idle: list[JobThread] = field(init=False, default_factory=list)
    _waiting: deque[tuple[Dispatch, Assignment]] = field(init=False, default_factory=deque)
    _ended: deque[tuple[JobThread, SharedRun, AttemptResult]] = field(init=False, default_factory=deque)
    # The results and output of the runs that have ended since the last dispatch.
    _ended_bytes: int = field(init=False, default=0)

    def start(self, dispatch: Dispatch) -> None:
        self._ended_bytes = 0
        self._waiting += ((dispatch, run) for run in dispatch.runs)
        self._start_waiting()
        if not self._waiting and dispatch.runs[-1].seq not in self.lanes.runs:
            # It was revoked, and the scheduler sends nothing more until this worker shows that it is responsive.
            self.notify_scheduler()

    def attend(self) -> None:
        """Call it when the wakeup is set. Records the runs that have ended, and interrupts those that must."""
        self.wakeup.clear()
        if ended := [self._ended.popleft() for _ in range(len(self._ended))]:
            for thread, run, result in ended:
                self._finish(thread, run, result)
            if (
                self._ended_bytes >= MOST_BATCH_BYTES
                or self.recycling.is_needed
                or self.supervisor.is_orphaned
                or any(result[0] is OutcomeKind.THROTTLED for _, _, result in ended)
            ):
                self._give_back_waiting()
            self._start_waiting()
            if not all(self._is_amid_batch(run) for _, run, _ in ended):
                self.notify_scheduler()
        self.attempts.interrupt_threads(self.capture.write_output)

    def _is_amid_batch(self, ended: SharedRun) -> bool:
        """As in any batch, such a run is reported together with the rest."""
        is_followed = bool(self._waiting) and self._waiting[0][0].job == ended.attempt.job
        return is_followed and monotonic() - ended.started < _SHORT_S

    def _start_waiting(self) -> None:
        while self._waiting and len(self.lanes.runs) < self.most:
            if self._ended and self._waiting[0][1].start_at > monotonic():
                return  # `attend` is due, and comes back here
            if not self._has_idle_thread():
                self._give_back_waiting()
                return
            dispatch, run = self._waiting.popleft()
            if shared := self.lanes.begin(dispatch, run):
                thread = self._idle.pop()
                interrupt = self.attempts.in_threads[run.seq] = ThreadInterrupt(shared.attempt, thread.ident)
                thread.give(
                    functools.partial(self._call, thread, shared, dispatch.work, run.payload, interrupt)
                )

    def _give_back_waiting(self) -> None:
        if self._waiting:
            self.revoke_unstarted(self._waiting[-1][0])
            self._waiting.clear()

    def _has_idle_thread(self) -> bool:
        if not (self._idle or self.recycling.is_unfit):
            try:
                self._idle.append(JobThread())
            except RuntimeError:
                self.recycling.mark_unfit("the system would not give it another thread")
        return bool(self._idle)

    def _call(
        self, thread: JobThread, run: SharedRun, work: Work, payload: bytes, interrupt: ThreadInterrupt
    ) -> None:
        """This alone runs in the job's thread."""
        attempt, context = run.attempt, self.runner.new_context()
        context.run(ambient.set_attempt, attempt, False)
        interrupt.open()
        result = self.runner.call(work, self.runner.target(work), payload, attempt, context, interrupt.close)
        self.lanes.note_result(run, result)
        if attempt.interrupted:
            log_locks.release_own()
            while self.lanes.has_leftovers(run):
                sleep(POLL_EVERY_S)
        self._ended.append((thread, run, result))
        self.wakeup.set()

    def _finish(self, thread: JobThread, run: SharedRun, result: AttemptResult) -> None:
        # A stop may leave the thread's own connections half used. Priority, cores and the signal mask are the
        # thread's own too, so the main thread cannot put them back.
        if run.attempt.interrupted or self.state.was_changed_by(run.attempt):
            thread.end()
        else:
            self._idle.append(thread)
        del self.attempts.in_threads[run.attempt.seq]
        spooled_before = self.capture.spooled_bytes
        self.lanes.finish(run, result)
        self._ended_bytes += len(result[1]) + self.capture.spooled_bytes - spooled_before
