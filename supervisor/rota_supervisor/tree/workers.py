"""The worker processes: starting them, keeping each pool at its size, and clearing up after the dead."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import select
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from rota_protocol import version
from rota_protocol.errors import Refused
from rota_protocol.home import Home
from rota_protocol.journal.reader import Journal
from rota_protocol.link import INTERRUPT_SIGNAL, Launch, Loaded, LoadFailed
from rota_protocol.model import ChildInfo
from rota_protocol.processes import describe_exit
from rota_protocol.text import inert
from rota_supervisor.messages import Interrupt, Kill, Retire, WorkerGone, WorkerUp
from rota_supervisor.tree.children import Backoff, Child, Nursery, log
from rota_supervisor.tree.generation import Generation

_LOAD_PATIENCE_S = 300.0
_HEALTHY_AFTER_S = 2.0
_SWEEP_EVERY_S = 0.005
_PIPE_BYTES = 2**20


@dataclass(eq=False)
class WorkerProcess:
    id: str
    pool: str
    generation: Generation
    child: Child
    journal: Journal
    output_fd: int
    write_fd: int
    functions: Raw | None = None
    error: str | None = None
    is_announced: bool = False
    pipe_reads_seen: int = -1
    # Set at its death: the strays that were there before, and so are not its own.
    not_its_own: set[Any] | None = None

    def arrival(self) -> WorkerUp:
        assert self.functions is not None
        slots = self.generation.config.pools[self.pool].slots
        return WorkerUp(self.id, self.child.pid, self.pool, self.generation.number, slots, self.functions)


@dataclass
class PoolHealth:
    backoff: Backoff = field(default_factory=Backoff)
    restarts: int = 0
    error: str | None = None


class Workers:
    def __init__(
        self, home: Home, nursery: Nursery, tell_scheduler: Callable[[WorkerUp | WorkerGone], None]
    ) -> None:
        self._home, self._nursery, self._tell = home, nursery, tell_scheduler
        self.all: dict[str, WorkerProcess] = {}
        self._health: defaultdict[str, PoolHealth] = defaultdict(PoolHealth)
        # A dead worker is remembered until the scheduler has dealt with its journal, and deleted it.
        self._gone = [
            WorkerGone(path.stem, "the node went down while it was running")
            for path in home.work.glob("*.journal")
        ]
        self._pipes_checked_at = 0.0

    def obey(self, order: Retire | Interrupt | Kill) -> None:
        if (worker := self.all.get(order.worker)) is None:
            return
        if isinstance(order, Retire):
            worker.child.dismiss()
        elif isinstance(order, Interrupt):
            worker.child.signal(INTERRUPT_SIGNAL)
        else:
            worker.child.kill()

    def briefing(self) -> list[WorkerUp | WorkerGone]:
        self._forget_settled()
        return [*(worker.arrival() for worker in self.all.values() if worker.is_announced), *self._gone]

    def pools(self, generation: Generation) -> list[ChildInfo]:
        return [
            ChildInfo(name, None, self._health[name].restarts, self._health[name].error)
            for name in generation.config.pools
        ]

    def of(self, generation: Generation) -> list[WorkerProcess]:
        return [worker for worker in self.all.values() if worker.generation is generation]

    def start(self, generation: Generation, pool_name: str) -> None:
        config, pool, worker_id = generation.config, generation.config.pools[pool_name], os.urandom(5).hex()
        with contextlib.ExitStack() as undo:
            journal = Journal.create(self._home.journal(worker_id), pool.slots)
            undo.callback(self._home.journal(worker_id).unlink)
            undo.callback(journal.close)
            output_fd, write_fd = os.pipe()
            undo.callback(os.close, output_fd)
            undo.callback(os.close, write_fd)
            os.set_blocking(output_fd, False)
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(output_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            child = self._nursery.spawn("rota_workers", Loaded | LoadFailed, fds=[output_fd], stdout=write_fd)
            undo.pop_all()
        journal.set_worker(child.pid)
        where = (worker_id, str(self._home.path), config.folder, config.app, output_fd)
        limits = (pool.slots, pool.max_runs, pool.max_memory)
        child.link.send(Launch(*where, *limits, config.log_level, self._nursery.mark, None, version.OURS))
        self.all[worker_id] = WorkerProcess(
            worker_id, pool_name, generation, child, journal, output_fd, write_fd
        )

    def announce(self, generation: Generation) -> None:
        for worker in self.of(generation):
            if worker.functions is not None and not worker.is_announced:
                worker.is_announced = True
                if (health := self._health[worker.pool]).error:
                    health.error, health.backoff = None, Backoff()
                self._tell(worker.arrival())

    def fill(self, generation: Generation) -> float:
        """Starts what the pools lack. Returns when to look again."""
        look_at = math.inf
        for pool, wanted in generation.wanted.items():
            health = self._health[pool]
            living = [
                w
                for w in self.of(generation)
                if w.pool == pool and not w.child.was_dismissed and w.child.exit_code is None
            ]
            if health.error:  # keep trying, one at a time, so that we learn when it works again
                wanted = sum(worker.is_announced for worker in living) + 1
            for _ in range(wanted - len(living)):
                if time.monotonic() < health.backoff.until:
                    look_at = min(look_at, health.backoff.until)
                    break
                try:
                    self.start(generation, pool)
                except OSError as error:
                    self._fail(pool, f"a worker could not be started: {error}")
                    return health.backoff.until
        return look_at

    def reconcile(self) -> float:
        """Takes in what workers said and who died. Returns when to look again."""
        for worker in self.all.values():
            self._listen(worker)
        if time.monotonic() > self._pipes_checked_at + 1:
            self._unblock_pipes()
        dead = [worker for worker in self.all.values() if worker.child.exit_code is not None]
        if not dead:
            self._nursery.note_foreigners()
            return math.inf
        for worker in dead:
            if worker.not_its_own is None:
                worker.not_its_own = self._nursery.unkillable()
                self._note_death(worker)
        strays = self._nursery.kill_strays()
        for worker in dead:
            if not strays - (worker.not_its_own or set()):
                self._bury(worker)
        if not strays:
            return math.inf
        return time.monotonic() + (1.0 if strays <= self._nursery.unkillable() else _SWEEP_EVERY_S)

    def _listen(self, worker: WorkerProcess) -> None:
        age_s = time.monotonic() - worker.child.born
        for message in worker.child.link.receive():
            try:
                if isinstance(message, LoadFailed):
                    raise Refused(f"cannot load {worker.generation.config.app}:\n{message.error}")
                worker.generation.check(message.functions)
                worker.functions = message.functions
            except Refused as error:
                self._reject(worker, str(error))
        if worker.functions is None and worker.error is None and age_s > _LOAD_PATIENCE_S:
            self._reject(
                worker, f"importing {worker.generation.config.app} took over {_LOAD_PATIENCE_S:.0f}s"
            )
        health = self._health[worker.pool]
        if worker.is_announced and age_s > _HEALTHY_AFTER_S and worker.child.born >= health.backoff.until:
            health.backoff = Backoff()

    def _reject(self, worker: WorkerProcess, error: str) -> None:
        worker.error = error
        worker.child.kill()
        if worker.generation.is_serving:
            self._fail(worker.pool, error)
        elif worker.generation.error is None:
            worker.generation.error = error

    def _note_death(self, worker: WorkerProcess) -> None:
        child, health = worker.child, self._health[worker.pool]
        if child.was_dismissed:
            return
        cause = f"worker {child.pid} {describe_exit(child.exit_code or 0)}"
        if not worker.is_announced:
            self._reject(worker, f"{cause} while it was importing {worker.generation.config.app}")
            return
        log.warning("pool %s: %s", worker.pool, cause)
        health.restarts += 1
        # One that a job killed says nothing about its pool: `rerun_lost` bounds that job.
        if not worker.journal.horizon and time.monotonic() < child.born + _HEALTHY_AFTER_S:
            health.backoff.fail()

    def _fail(self, pool: str, error: str) -> None:
        health = self._health[pool]
        if error != health.error:
            log.error("pool %s cannot start a worker, and will keep trying: %s", pool, error)
        health.error, health.restarts = error, health.restarts + 1
        health.backoff.fail()

    def _bury(self, worker: WorkerProcess) -> None:
        last_output = _read(worker.output_fd)
        if len(worker.journal.executing()) != 1:
            _forward(last_output)
        del self.all[worker.id]
        worker.child.link.close()
        worker.journal.close()
        os.close(worker.output_fd)
        os.close(worker.write_fd)
        if not worker.is_announced:
            self._home.journal(worker.id).unlink(missing_ok=True)
            return
        code = worker.child.exit_code or 0
        gone = WorkerGone(
            worker.id, f"its worker (pid {worker.child.pid}) {describe_exit(code)}", last_output
        )
        self._forget_settled()
        self._gone.append(gone)
        self._tell(gone)

    def _forget_settled(self) -> None:
        self._gone = [gone for gone in self._gone if self._home.journal(gone.id).exists()]

    def _unblock_pipes(self) -> None:
        """C code that prints while it holds the GIL would wait for ever for its worker's thread to read."""
        self._pipes_checked_at = time.monotonic()
        for worker in self.all.values():
            room = select.poll()
            room.register(worker.write_fd, select.POLLOUT)
            is_full = not room.poll(0)
            if is_full and worker.journal.pipe_reads == worker.pipe_reads_seen:
                _forward(_read(worker.output_fd))
            worker.pipe_reads_seen = worker.journal.pipe_reads


def _read(output_fd: int) -> bytes:
    try:
        return os.read(output_fd, _PIPE_BYTES)
    except BlockingIOError:
        return b""


def _forward(output: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stderr.write(inert(output.decode(errors="replace")))
