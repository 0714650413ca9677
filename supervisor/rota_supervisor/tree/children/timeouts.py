"""Enforcing the timeouts and kills that the scheduler is late for, as when it waits for its disk or database."""

from __future__ import annotations

import math
import time

from rota_protocol.messages.launch import INTERRUPT_SIGNAL
from rota_protocol.messages.work import Stop
from rota_supervisor.tree.children.worker_process import WorkerProcess
from rota_supervisor.tree.children.workers import Workers

_SCHEDULERS_HEAD_START_S = 0.5
_LOOK_EVERY_S = 1.0


class Timeouts:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._look_at = 0.0

    def enforce(self) -> float:
        """Returns when to look again."""
        if (now := time.monotonic()) >= self._look_at:
            living = [worker for worker in self._workers.all.values() if worker.child.exit_code is None]
            self._look_at = min([now + _LOOK_EVERY_S, *(_enforce(worker, now) for worker in living)])
        return self._look_at


def _enforce(worker: WorkerProcess, now: float) -> float:
    look_at = math.inf
    for seq, attempt in worker.journal.executing().items():
        due = attempt.asked_at + attempt.kill_after if attempt.stop else attempt.deadline
        if now < due + _SCHEDULERS_HEAD_START_S:
            look_at = min(look_at, due + _SCHEDULERS_HEAD_START_S)
        elif attempt.stop:
            worker.kill()
        else:
            worker.journal.ask_stop(seq, attempt.lane, Stop.TIMEOUT, now)
            worker.child.signal(INTERRUPT_SIGNAL)
            look_at = min(look_at, now + attempt.kill_after + _SCHEDULERS_HEAD_START_S)
    return look_at
