"""Executing a batch: its runs go one after another, and each has the worker to itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from rota_protocol.client.ambient import set_attempt
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Assignment, Dispatch, Outcome, RunProgram, Stop
from rota_workers.api.current import Current
from rota_workers.cleanup.attempt_cleanup import AttemptCleanup
from rota_workers.cleanup.recycling import Recycling
from rota_workers.dispatch.attempts import Attempts, await_start
from rota_workers.dispatch.outcomes import MOST_BATCH_BYTES, Outcomes
from rota_workers.process.capture import Capture
from rota_workers.process.node_signals import NodeSignals
from rota_workers.process.supervisor_watch import SupervisorWatch
from rota_workers.run import event_loop
from rota_workers.run.results import AttemptResult, raised
from rota_workers.run.runner import Runner, Target

# The scheduler is notified as a batch's last run starts, so that the next batch can be on its way meanwhile.
# That gains nothing for runs shorter than this, which end before the scheduler has answered.
_LEAST_RUN_TO_NOTIFY_EARLY_S = 0.001
_LANE = 0


@dataclass
class Batches:
    worker: str
    journal: JournalWriter
    runner: Runner
    attempts: Attempts
    outcomes: Outcomes
    capture: Capture
    cleanup: AttemptCleanup
    recycling: Recycling
    node_signals: NodeSignals
    supervisor: SupervisorWatch
    notify_scheduler: Callable[[], object]
    _pid: int = field(init=False, default_factory=os.getpid)

    def execute(self, dispatch: Dispatch) -> None:
        """Ends early if a run was revoked, late or throttled, the worker needs recycling, or the batch is too large."""
        journal, capture, executing = self.journal, self.capture, self.attempts.executing
        work, runs, timeout, kill_after = dispatch.work, dispatch.runs, dispatch.timeout, dispatch.kill_after
        target, is_async = self.runner.target(work), self.runner.is_async(work)
        call, conclude = self.runner.call, self.outcomes.conclude
        last, notify_after = runs[-1], monotonic() + _LEAST_RUN_TO_NOTIFY_EARLY_S * len(runs)
        most_bytes, value_bytes = capture.spooled_bytes + MOST_BATCH_BYTES, 0
        # Locking the journal costs more than a short run does, so one lock covers an outcome and the next start.
        unrecorded: Outcome | None = None
        for run in runs:
            seq, started = run.seq, monotonic()
            notifies_early = run is last and started > notify_after
            if notifies_early or started < run.start_at:
                self._record(unrecorded)
                if notifies_early:
                    self.notify_scheduler()
                unrecorded, started = None, await_start(run)
            try:
                may_start = journal.begin(seq, _LANE, started, timeout, kill_after, unrecorded, run.start_by)
            except OSError:  # the disk has no room for the outcome
                self._record(unrecorded)
                started = monotonic()
                may_start = journal.begin(seq, _LANE, started, timeout, kill_after, None, run.start_by)
            if not may_start:
                return

            executing[seq] = attempt = Current(dispatch.job, run, self.worker, journal, _LANE, self._pid)
            set_attempt(attempt, True)
            capture.begin(seq, attempt)
            result = self._call_async(run, target) if is_async else call(work, target, run.payload, attempt)
            set_attempt(None, True)
            if result[0] and self.node_signals.caused(result, started, isinstance(work, RunProgram)):
                attempt.interrupted = attempt.interrupted or Stop.DRAIN
            if attempt.interrupted:
                self.cleanup.end_all(attempt, result)

            unrecorded = conclude(seq, attempt, started, result)
            value_bytes += len(unrecorded.value)
            is_too_large = value_bytes + capture.spooled_bytes >= most_bytes
            if is_too_large or self.recycling.is_needed or self.supervisor.is_orphaned:
                break
            if result[0] and self.outcomes.throttled_seq == seq:
                break
        self._record(unrecorded)

    def _record(self, outcome: Outcome | None) -> None:
        if outcome is not None:
            self.outcomes.record(outcome, _LANE)

    def _call_async(self, run: Assignment, target: Target) -> AttemptResult:
        call, context = self.runner.call_async(target, run.payload), self.runner.new_context()
        task = self.attempts.tasks[run.seq] = event_loop.loop().create_task(call, context=context)
        try:
            event_loop.run_until_done(task)
            return task.result()
        except BaseException as error:  # it was cancelled before its first step, or the loop itself raised
            if os.getpid() != self._pid:
                os._exit(1)
            return task.result() if task.done() and not task.cancelled() else raised(error)
        finally:
            del self.attempts.tasks[run.seq]
