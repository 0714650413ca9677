"""Freezing the attempts that hold a key or a limit before the node's lease ends, when it cannot be renewed.

Other nodes may start those runs again once it has run out. If none did, as when the database was down for all of
them, the attempts are thawed and go on. This is the supervisor's work because the scheduler may be what has failed.
"""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable

import psutil

from rota_protocol.messages.work import Stop
from rota_protocol.system import processes
from rota_protocol.values import times
from rota_protocol.values.text import counted
from rota_supervisor.messages import Frozen, LeaseEnd
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.children.worker_process import WorkerProcess
from rota_supervisor.tree.children.workers import Workers

# A frozen job keeps its memory, and its locks in other systems.
LONGEST_FREEZE_S = 300.0
_LOOK_AGAIN_S = 0.05
_SWEEP_EVERY_S = 1.0
_FREEZE_ROUNDS = 5


class Lease:
    def __init__(self, workers: Workers, tell_scheduler: Callable[[Frozen], None]) -> None:
        self._workers = workers
        self._tell = tell_scheduler
        self.end: LeaseEnd | None = None
        # The frozen processes, parents first. The value is False for one that its job had already stopped, which a
        # thaw must leave stopped.
        self._must_thaw: dict[psutil.Process, bool] = {}
        self._sweep_at = 0.0

    @property
    def frozen(self) -> list[WorkerProcess]:
        return [worker for worker in self._workers.all.values() if worker.frozen_at is not None]

    def renew(self, end: LeaseEnd | None) -> None:
        """Takes a later end of the lease. A new scheduler sends None until it has one.

        The old end is enforced first: if the whole node was suspended, the renewal can arrive before the supervisor
        has noticed that the lease lapsed.
        """
        if end and (self.end is None or end.stop_at > self.end.stop_at):
            self.enforce()
            self.end = end

    def thaw(self, end: LeaseEnd) -> None:
        """Resumes the frozen attempts.

        The scheduler asks for this once it has read the node's claims under the lease `end`, and has ordered the kill
        of each worker whose run another node took over.
        """
        self.renew(end)
        now = time.monotonic()
        frozen = self.frozen
        if now >= end.stop_at:
            self._tell(Frozen())
            return
        for worker in frozen:
            worker.journal.note_thawed(now - (worker.frozen_at or now))
            worker.frozen_at = None
        for process in reversed(self._must_thaw):
            if self._must_thaw[process]:
                processes.send(process, signal.SIGCONT)
        self._must_thaw = {}
        if living := [worker for worker in frozen if not worker.child.exit_requested]:
            log.info("the lease is renewed; thawed %s that no node took over", counted(len(living), "worker"))

    def enforce(self) -> float:
        """Returns when to look again."""
        now = time.monotonic()
        has_lapsed = self.end is not None and now >= self.end.stop_at
        if has_lapsed:
            self._freeze_exclusive(now)
        if frozen := [worker for worker in self.frozen if not worker.child.exit_requested]:
            if now >= self._sweep_at:
                self._sweep_at = now + _SWEEP_EVERY_S
                self._stop_trees(frozen)
            for worker in frozen:
                if now >= (worker.frozen_at or now) + LONGEST_FREEZE_S:
                    _give_up(worker, now)
        return now + _LOOK_AGAIN_S if has_lapsed or frozen else self.end.stop_at if self.end else math.inf

    def _freeze_exclusive(self, now: float) -> None:
        workers = self._workers.all.values()
        if not (fresh := [w for w in workers if w.frozen_at is None and w.journal.exclusive()]):
            return
        for worker in fresh:
            worker.frozen_at = now
            worker.journal.note_frozen(now)
        self._stop_trees(fresh)
        # A process that was forking as it was stopped can leave a child that only the next sweep finds.
        self._sweep_at = now + _LOOK_AGAIN_S
        log.warning(
            "the lease is running out; froze %s with a key, a limit or a schedule until it is renewed",
            counted(len(fresh), "worker"),
        )
        self._tell(Frozen())

    def _stop_trees(self, workers: list[WorkerProcess]) -> None:
        roots = [psutil.Process(worker.child.pid) for worker in workers if worker.child.exit_code is None]
        for _ in range(_FREEZE_ROUNDS):
            known = len(self._must_thaw)
            for process in processes.with_descendants(roots):
                if process not in self._must_thaw:
                    self._must_thaw[process] = process in roots or not _is_stopped(process)
                processes.send(process, signal.SIGSTOP)
            if len(self._must_thaw) == known:
                return


def _is_stopped(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def _give_up(worker: WorkerProcess, now: float) -> None:
    log.warning(
        "ending worker %d, which has been frozen for %s",
        worker.child.pid,
        times.format_duration(LONGEST_FREEZE_S),
    )
    for seq, attempt in worker.journal.executing().items():
        if not attempt.stop:
            worker.journal.ask_stop(seq, attempt.lane, Stop.LEASE, now)
    worker.kill()
