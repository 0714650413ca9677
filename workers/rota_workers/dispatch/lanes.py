"""Starting and ending the runs that share a worker, whether in slots or in threads. Each has a lane of the journal."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Assignment, Dispatch, Stop
from rota_workers.api.current import Current
from rota_workers.cleanup.attempt_cleanup import AttemptCleanup, Start
from rota_workers.cleanup.descriptors import OwnDescriptors
from rota_workers.dispatch.attempts import Attempts, await_start
from rota_workers.dispatch.outcomes import Outcomes
from rota_workers.process.capture import Capture
from rota_workers.process.node_signals import NodeSignals
from rota_workers.run.results import AttemptResult


class SharedRun(NamedTuple):
    attempt: Current
    started: float
    start: Start


@dataclass
class Lanes:
    """Only the main thread may call `begin` and `finish`: the journal's lock does not keep out other threads."""

    worker: str
    # The last is used first. Lane 0 is also that of batches, so any other shows a new scheduler that runs share.
    free: list[int]
    journal: JournalWriter
    attempts: Attempts
    outcomes: Outcomes
    descriptors: OwnDescriptors
    cleanup: AttemptCleanup
    node_signals: NodeSignals
    capture: Capture
    # By seq, and so the oldest first.
    runs: dict[int, SharedRun] = field(init=False, default_factory=dict)
    _pid: int = field(init=False, default_factory=os.getpid)

    def begin(self, dispatch: Dispatch, run: Assignment) -> SharedRun | None:
        """None if the run may not start, as when it has been revoked."""
        started = await_start(run)
        if not self.free or not self.journal.begin(
            run.seq, self.free[-1], started, dispatch.timeout, dispatch.kill_after, None, run.start_by
        ):
            return None
        attempt = Current(dispatch.job, run, self.worker, self.journal, self.free.pop(), self._pid)
        self.attempts.executing[run.seq] = attempt
        self.capture.begin_shared(attempt)
        self.runs[run.seq] = shared = SharedRun(attempt, started, self.cleanup.note_start())
        return shared

    def note_result(self, run: SharedRun, result: AttemptResult) -> None:
        """Call it where the job's code ran, as soon as that has ended."""
        attempt = run.attempt
        if not self.descriptors.look_intact() and not self.descriptors.are_intact():
            # The worker's loop cannot take another step without its descriptors, so `finish` would never be called.
            self.outcomes.record_and_exit(attempt.seq, attempt, run.started, result)
        if result[0] and self.node_signals.caused(result, run.started, False):
            attempt.interrupted = attempt.interrupted or Stop.DRAIN

    def has_leftovers(self, run: SharedRun) -> bool:
        """Whether something that a stopped run may have started is still running."""
        return self.cleanup.has_leftovers(run.attempt, run.start, self.attempts.executing.values())

    def finish(self, run: SharedRun, result: AttemptResult) -> None:
        attempt = run.attempt
        self.outcomes.record(self.outcomes.conclude(attempt.seq, attempt, run.started, result), attempt.lane)
        del self.runs[attempt.seq]
        self.free.append(attempt.lane)

    def oldest_start_ticks(self) -> int | None:
        return next((run.start.ticks for run in self.runs.values()), None)
