"""Deciding after each run whether its worker can be restored, or must be recycled: replaced by a new one."""

from __future__ import annotations

from collections.abc import Mapping
from time import monotonic

from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.launch import Launch
from rota_workers.api.current import Current
from rota_workers.cleanup.descriptors import OwnDescriptors
from rota_workers.cleanup.process_state import ProcessState
from rota_workers.process.capture import Capture
from rota_workers.run import greenlets

# The thorough check takes as long as several short runs, so within a batch it is made only this often.
_THOROUGH_EVERY_S = 0.005


class Recycling:
    def __init__(
        self,
        launch: Launch,
        journal: JournalWriter,
        state: ProcessState,
        descriptors: OwnDescriptors,
        capture: Capture,
    ) -> None:
        self._launch, self._journal, self._capture = launch, journal, capture
        self._state, self._descriptors = state, descriptors
        self._runs_done = 0
        self._thorough_at = 0.0
        # The worker is to be replaced, so it ends its batch.
        self.is_needed = False
        # No run may start here any more. A worker that has only reached `max_runs` or `max_memory` is still fit.
        self.is_unfit = False

    def begin_batch(self) -> None:
        self._thorough_at = monotonic() + _THOROUGH_EVERY_S
        self.is_needed = self.is_unfit

    def after_run(
        self, attempt: Current, others: Mapping[int, Current], now: float, went_as_usual: bool
    ) -> None:
        """`others` are the attempts that the worker is still executing."""
        if others:
            if changed := self._state.restore_beside(attempt, others.values()):
                self.mark_unfit(f"a job has changed {changed}")
        elif not went_as_usual or now > self._thorough_at:
            self.restore_thoroughly()
        elif changed := self._state.restore():
            self.mark_unfit(f"a job has changed {changed}")
        if attempt.interrupted and greenlets.hub():
            self.mark_unfit("greenlets of a stopped run would wake in a later one")
        self._runs_done += 1
        launch = self._launch
        if (launch.max_runs and self._runs_done >= launch.max_runs) or (
            launch.max_memory and not self.is_unfit and _memory_bytes() > launch.max_memory
        ):
            self.is_needed = True
            self._journal.ask_recycling()

    def check_free_descriptors(self) -> None:
        if self._descriptors.are_running_out():
            self.mark_unfit("half of its descriptors are in use")

    def restore_thoroughly(self) -> None:
        if changed := self._state.restore_thoroughly(is_idle=True):
            self.mark_unfit(f"a job has changed {changed}")
        self._thorough_at = monotonic() + _THOROUGH_EVERY_S

    def mark_unfit(self, reason: str) -> None:
        if not self.is_unfit:
            self.is_unfit = self.is_needed = True
            self._journal.ask_recycling()
            self._capture.write_log(f"rota: replacing a worker, as {reason}\n".encode())


def _memory_bytes() -> int:
    import psutil

    return psutil.Process().memory_info().rss
