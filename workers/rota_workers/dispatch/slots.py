"""Executing async runs at the same time, each in one of the worker's slots."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING

from rota_protocol.client import ambient
from rota_protocol.messages.work import Assignment, Dispatch, OutcomeKind
from rota_workers.api.current import Interrupted
from rota_workers.cleanup.attempt_cleanup import POLL_EVERY_S
from rota_workers.dispatch.attempts import Attempts
from rota_workers.dispatch.lanes import Lanes, SharedRun
from rota_workers.run import event_loop
from rota_workers.run.results import RETURNED_NONE, AttemptResult, raised
from rota_workers.run.runner import Runner

if TYPE_CHECKING:
    import asyncio


@dataclass
class Slots:
    lanes: Lanes
    runner: Runner
    attempts: Attempts
    revoke_unstarted: Callable[[Dispatch], None]
    notify_scheduler: Callable[[], object]
    _latest: Dispatch | None = field(init=False, default=None)
    _waiting: deque[tuple[Dispatch, Assignment]] = field(init=False, default_factory=deque)
    _timer: asyncio.TimerHandle | None = field(init=False, default=None)
    _pid: int = field(init=False, default_factory=os.getpid)
    _woken: asyncio.Future[None] | None = field(init=False, default=None)

    @property
    def is_busy(self) -> bool:
        return bool(self.attempts.tasks or self._waiting)

    def start(self, dispatch: Dispatch) -> None:
        self._latest = dispatch
        self._waiting += ((dispatch, run) for run in dispatch.runs)
        self._start_due()

    def forget_revoked(self) -> None:
        while self._waiting and self._waiting[0][1].seq <= self.lanes.journal.horizon:
            self._waiting.popleft()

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

    def _start_due(self) -> None:
        """The others wait on a timer, so that the loop goes on."""
        if self._timer:
            self._timer.cancel()
        while self._waiting and self._waiting[0][1].start_at <= monotonic():
            self._start_run(*self._waiting.popleft())
        if self._waiting:
            self._timer = event_loop.loop().call_later(
                self._waiting[0][1].start_at - monotonic(), self._start_due
            )

    def _start_run(self, dispatch: Dispatch, run: Assignment) -> None:
        target = self.runner.target(dispatch.work)
        shared: SharedRun | None = None

        async def call() -> AttemptResult:
            import asyncio

            # It begins in its own task, so that no other run's step can come between that and its first line.
            nonlocal shared
            if (shared := self.lanes.begin(dispatch, run)) is None:
                return RETURNED_NONE
            ambient.set_attempt(shared.attempt, False)
            result = await self.runner.call_async(target, run.payload)
            if result[0] is OutcomeKind.THROTTLED and self._latest:
                self.revoke_unstarted(self._latest)
            self.lanes.note_result(shared, result)
            while shared.attempt.interrupted and self.lanes.has_leftovers(shared):
                await asyncio.sleep(POLL_EVERY_S)
            return result

        def finish(task: asyncio.Task[AttemptResult]) -> None:
            result = raised(Interrupted()) if task.cancelled() else task.result()
            self._exit_if_forked()
            if shared:
                self.lanes.finish(shared, result)
            del self.attempts.tasks[run.seq]
            # After a revoked run too: the scheduler sends nothing more until this worker shows that it is responsive.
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
