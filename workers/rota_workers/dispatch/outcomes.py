"""Ending an attempt: cleaning up after it, and putting its outcome in the journal."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Outcome, OutcomeKind
from rota_workers.api.current import Current
from rota_workers.cleanup.descriptors import OwnDescriptors
from rota_workers.cleanup.recycling import Recycling
from rota_workers.dispatch.attempts import Attempts
from rota_workers.process.capture import Capture, report
from rota_workers.process.supervisor_watch import SupervisorWatch
from rota_workers.run.results import AttemptResult

if TYPE_CHECKING:
    from rota_workers.tracing.tracers import Tracers

# A batch ends once its outcomes and output come to this, which bounds the journal and the scheduler's turn.
MOST_BATCH_BYTES = 4 * 2**20
_FULL_DISK_RETRY_S = 0.2


@dataclass
class Outcomes:
    journal: JournalWriter
    journal_path: Path
    attempts: Attempts
    capture: Capture
    descriptors: OwnDescriptors
    recycling: Recycling
    supervisor: SupervisorWatch
    tracers: Tracers | None
    # The last run that was throttled. What the scheduler sent before it knew of that is handed back.
    throttled_seq: int = 0

    def conclude(self, seq: int, attempt: Current, started: float, result: AttemptResult) -> Outcome:
        """Restores the process and closes the run's output. The caller must record the outcome at once."""
        how, value, retry_after = result
        if self.supervisor.is_orphaned and (how or self.supervisor.may_have_lost_a_child()):
            # The killing of the node may have caused this result, so it must not count as the run's outcome.
            self.supervisor.await_end()
        if how and how is OutcomeKind.THROTTLED:
            self.throttled_seq = seq
        look_intact = self.descriptors.look_intact()
        if not (look_intact or self.descriptors.are_intact()):
            self.record_and_exit(seq, attempt, started, result)
        if self.tracers:
            self.tracers.end(attempt, how, value)
        executing = self.attempts.executing
        del executing[seq]
        ended = monotonic()
        self.recycling.after_run(attempt, executing, ended, look_intact and not how)
        if not self.descriptors.are_quiet():
            self.recycling.check_free_descriptors()
            self.capture.drain()
        has_output = self.capture.end(seq)
        return Outcome(seq, how, started, ended, value, has_output, retry_after, attempt.interrupted)

    def record(self, outcome: Outcome, lane: int) -> None:
        """If the disk is full, this waits until there is room."""
        while True:
            try:
                self.journal.finish(outcome, lane)
                return
            except OSError:
                time.sleep(_FULL_DISK_RETRY_S)
                self.check_process()  # the cause may instead be that the job has lowered RLIMIT_FSIZE

    def record_and_exit(self, seq: int, attempt: Current, started: float, result: AttemptResult) -> NoReturn:
        """For a worker that has lost its descriptors. ZeroMQ would abort at its next use, so it cannot go on."""
        how, value, retry_after = result
        self.journal.ask_recycling()
        has_output = self.capture.end_without_descriptors(seq)
        outcome = Outcome(seq, how, started, monotonic(), value, has_output, retry_after, attempt.interrupted)
        with contextlib.suppress(OSError):
            JournalWriter(self.journal_path).finish(outcome, attempt.lane)
        exit_without_descriptors(f"a run of {attempt.job}")

    def check_process(self) -> None:
        """Finds and undoes the changes that the quick check after each run can miss."""
        if not self.descriptors.are_intact():
            exit_without_descriptors("a job")
        if not self.attempts.executing:
            self.recycling.restore_thoroughly()


def exit_without_descriptors(culprit: str) -> NoReturn:
    report(f"rota: ending this worker, as {culprit} closed or replaced its descriptors\n")
    os._exit(1)
