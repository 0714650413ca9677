"""The attempts that a worker is executing, and passing requests to stop on to them."""

from __future__ import annotations

import os
import signal
from select import select
from time import monotonic
from typing import TYPE_CHECKING

from rota_protocol.client import ambient
from rota_protocol.messages.launch import INTERRUPT_SIGNAL
from rota_protocol.messages.work import Assignment
from rota_workers.api.current import Current, Interrupted
from rota_workers.run import event_loop, greenlets
from rota_workers.run.results import AttemptResult

if TYPE_CHECKING:
    import asyncio


class Attempts:
    """Both tables are by seq. Only the attempts of async jobs have a task."""

    def __init__(self) -> None:
        self.executing: dict[int, Current] = {}
        self.tasks: dict[int, asyncio.Task[AttemptResult]] = {}
        os.register_at_fork(after_in_child=self._forget_all)

    def handle_interrupts(self) -> None:
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)

    def printing_seq(self) -> int | None:
        """The async attempt that the calling code belongs to, if any."""
        attempt = ambient.attempt()
        return attempt.seq if isinstance(attempt, Current) and attempt.seq in self.tasks else None

    def _interrupt(self, *_: object) -> None:
        for seq, attempt in list(self.executing.items()):
            if attempt.interrupted or not (why := attempt.stop_asked):
                continue
            if task := self.tasks.get(seq):
                attempt.interrupted = why
                event_loop.loop().call_soon_threadsafe(task.cancel)
            elif attempt.interruptible:
                attempt.interrupted = why
                error = Interrupted(f"stopped by {why.name.lower()}")
                if not greenlets.defer_to_main(error, attempt):
                    raise error

    def _forget_all(self) -> None:
        """A job's forked child must print to the pipe, and must ignore requests to stop its parent's runs."""
        self.executing.clear()
        self.tasks.clear()


def await_start(run: Assignment) -> float:
    """Sleeps until a timer that was handed over early may start. Returns the monotonic time."""
    while (now := monotonic()) < run.start_at:
        select([], [], [], run.start_at - now)
    return now
