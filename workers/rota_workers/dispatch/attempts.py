"""The attempts that a worker is executing, and passing requests to stop on to them."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from select import select
from time import monotonic
from typing import TYPE_CHECKING

from rota_protocol.client import ambient
from rota_protocol.messages.launch import INTERRUPT_SIGNAL
from rota_protocol.messages.work import Assignment
from rota_workers.api.current import Current, Interrupted
from rota_workers.run import event_loop, greenlets
from rota_workers.run.results import AttemptResult
from rota_workers.threads.interrupt import ThreadInterrupt

if TYPE_CHECKING:
    import asyncio


class Attempts:
    """The tables are by seq. Only the attempts of async jobs have a task."""

    def __init__(self, wake_loop: Callable[[], None]) -> None:
        self.executing: dict[int, Current] = {}
        self.tasks: dict[int, asyncio.Task[AttemptResult]] = {}
        self.in_threads: dict[int, ThreadInterrupt] = {}
        self._wake_loop, self._has_stop_for_threads = wake_loop, False
        os.register_at_fork(after_in_child=self._forget_all)

    def handle_interrupts(self) -> None:
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)

    def printing_seq(self) -> int | None:
        """The attempt in a task or a thread that the calling code belongs to, if any."""
        attempt = ambient.attempt()
        if isinstance(attempt, Current) and (attempt.seq in self.tasks or attempt.seq in self.in_threads):
            return attempt.seq
        return None

    def interrupt_threads(self, write_output: Callable[[int, bytes], None]) -> None:
        """This takes locks, so the signal's handler leaves it to the worker's loop."""
        if self._has_stop_for_threads:
            self._has_stop_for_threads = False
            for seq, interrupt in self.in_threads.items():
                attempt = self.executing[seq]
                if not attempt.interrupted and (why := attempt.stop_asked):
                    interrupt.send(why)
                elif text := interrupt.describe_delay():
                    write_output(seq, text.encode(errors="backslashreplace"))

    def _interrupt(self, *_: object) -> None:
        if self.in_threads:
            self._has_stop_for_threads = True
            self._wake_loop()
            return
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
        self.in_threads.clear()


def await_start(run: Assignment) -> float:
    """Sleeps until a run that was handed over early may start. Returns the monotonic time."""
    while (now := monotonic()) < run.start_at:
        select([], [], [], run.start_at - now)
    return now
