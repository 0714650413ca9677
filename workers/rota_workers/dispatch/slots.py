"""Executing async runs at the same time, each in one of the worker's slots."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rota_protocol.client import ambient
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Assignment, Dispatch, Stop
from rota_workers.api.current import Current, Interrupted
from rota_workers.cleanup.attempt_cleanup import AttemptCleanup
from rota_workers.cleanup.descriptors import OwnDescriptors
from rota_workers.dispatch.attempts import Attempts, await_start
from rota_workers.dispatch.outcomes import Outcomes
from rota_workers.process.node_signals import NodeSignals
from rota_workers.run import event_loop
from rota_workers.run.results import AttemptResult, raised
from rota_workers.run.runner import Runner, Target

if TYPE_CHECKING:
    import asyncio


@dataclass
class Slots:
    """Each slot has a lane of the journal."""

    worker: str
    free_lanes: list[int]
    journal: JournalWriter
    runner: Runner
    attempts: Attempts
    outcomes: Outcomes
    descriptors: OwnDescriptors
    cleanup: AttemptCleanup
    node_signals: NodeSignals
    notify_scheduler: Callable[[], object]
    _pid: int = field(init=False, default_factory=os.getpid)
    _woken: asyncio.Future[None] | None = field(init=False, default=None)

    def start(self, dispatch: Dispatch) -> None:
        target = self.runner.target(dispatch.work)
        for run in dispatch.runs:
            self._start_run(dispatch, run, target)
        if dispatch.runs[-1].seq not in self.attempts.tasks:
            # It was revoked, and the scheduler sends nothing more until this worker shows that it is responsive.
            self.notify_scheduler()

    def run_loop(self, socket_fd: int, has_message: bool) -> None:
        """Lets the runs work until one ends or the socket may have a message."""
        loop = event_loop.loop()
        self._woken = loop.create_future()
        loop.add_reader(socket_fd, self._wake)
        if has_message:
            loop.call_soon(self._wake)
        event_loop.run_until_done(self._woken)
        self._exit_if_forked()
        loop.remove_reader(socket_fd)

    def _start_run(self, dispatch: Dispatch, run: Assignment, target: Target) -> None:
        started = await_start(run)
        if not self.free_lanes or not self.journal.begin(
            run.seq, self.free_lanes[-1], started, dispatch.timeout, dispatch.kill_after
        ):
            return
        lane = self.free_lanes.pop()
        attempt = Current(dispatch.job, run, self.worker, self.journal, lane, self._pid)
        self.attempts.executing[run.seq] = attempt

        async def call() -> AttemptResult:
            ambient.set_attempt(attempt, False)
            start = self.cleanup.note_start()
            result = await self.runner.call_async(target, run.payload)
            if not self.descriptors.look_intact() and not self.descriptors.are_intact():
                # The loop cannot take another step without its descriptors, so `finish` would never be called.
                self.outcomes.record_and_exit(run.seq, attempt, started, result)
            if result[0] and self.node_signals.caused(result, started, False):
                attempt.interrupted = attempt.interrupted or Stop.DRAIN
            if attempt.interrupted:
                await self.cleanup.await_leftovers(attempt, start, self.attempts.executing.values())
            return result

        def finish(task: asyncio.Task[AttemptResult]) -> None:
            result = raised(Interrupted()) if task.cancelled() else task.result()
            self._exit_if_forked()
            self.outcomes.record(self.outcomes.conclude(run.seq, attempt, started, result), lane)
            del self.attempts.tasks[run.seq]
            self.free_lanes.append(lane)
            self.notify_scheduler()
            self._wake()

        task = event_loop.loop().create_task(call(), context=self.runner.new_context())
        task.add_done_callback(finish)
        self.attempts.tasks[run.seq] = task

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _exit_if_forked(self) -> None:
        """A child that a job forked has a copy of the loop, and must not carry on as the worker."""
        if os.getpid() != self._pid:
            os._exit(1)
