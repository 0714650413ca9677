"""Executing async runs at the same time, each in one of the worker's slots."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rota_protocol.client import ambient
from rota_protocol.messages.work import Assignment, Dispatch
from rota_workers.api.current import Interrupted
from rota_workers.cleanup.attempt_cleanup import POLL_EVERY_S
from rota_workers.dispatch.attempts import Attempts
from rota_workers.dispatch.lanes import Lanes
from rota_workers.run import event_loop
from rota_workers.run.results import AttemptResult, raised
from rota_workers.run.runner import Runner, Target

if TYPE_CHECKING:
    import asyncio


@dataclass
class Slots:
    lanes: Lanes
    runner: Runner
    attempts: Attempts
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
        if (shared := self.lanes.begin(dispatch, run)) is None:
            return

        async def call() -> AttemptResult:
            import asyncio

            ambient.set_attempt(shared.attempt, False)
            result = await self.runner.call_async(target, run.payload)
            self.lanes.note_result(shared, result)
            while shared.attempt.interrupted and self.lanes.has_leftovers(shared):
                await asyncio.sleep(POLL_EVERY_S)
            return result

        def finish(task: asyncio.Task[AttemptResult]) -> None:
            result = raised(Interrupted()) if task.cancelled() else task.result()
            self._exit_if_forked()
            self.lanes.finish(shared, result)
            del self.attempts.tasks[run.seq]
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
