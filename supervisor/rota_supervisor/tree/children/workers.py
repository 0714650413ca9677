"""The worker processes: starting them, keeping each pool at its size, and cleaning up after each that exits."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import Struct

from rota_protocol import version
from rota_protocol.errors import Refused
from rota_protocol.journal.logged_spools import LoggedSpools
from rota_protocol.messages.launch import INTERRUPT_SIGNAL, Loaded, LoadFailed
from rota_protocol.messages.model import ChildInfo
from rota_protocol.system.home import Home
from rota_protocol.system.processes import describe_exit
from rota_protocol.values.text import escape_controls
from rota_supervisor.config import capacity
from rota_supervisor.messages import Interrupt, Kill, Retire, WorkerGone, WorkerUp
from rota_supervisor.tree.children.child_processes import Backoff, ChildProcesses, log
from rota_supervisor.tree.children.worker_process import WorkerProcess, WorkerState
from rota_supervisor.tree.deploy.generation import Generation, GenerationState

LOAD_TIMEOUT_S = 300.0
_HEALTHY_AFTER_S = 2.0
_SWEEP_EVERY_S = 0.005
_MEMORY_CHECK_EVERY_S = 0.5
# A worker grows as it works, and so do the node's other processes.
_MEMORY_MARGIN = 1.25
_SPARE_BYTES = 32 * 2**20


@dataclass
class PoolHealth:
    backoff: Backoff = field(default_factory=Backoff)
    restarts: int = 0
    error: str | None = None
    # Why it is smaller than it should be, though its workers could start.
    shortage: str | None = None
    check_memory_at: float = 0.0


class WorkersState(Struct):
    generations: dict[int, GenerationState]
    workers: list[WorkerState]
    gone: list[WorkerGone]
    restarts: dict[str, int]


class Workers:
    def __init__(
        self,
        home: Home,
        child_processes: ChildProcesses,
        tell_scheduler: Callable[[WorkerUp | WorkerGone], None],
        open_files: int | None = None,
    ) -> None:
        self._home = home
        self._child_processes = child_processes
        self._tell = tell_scheduler
        self._open_files = open_files
        self.all: dict[str, WorkerProcess] = {}
        self._health: defaultdict[str, PoolHealth] = defaultdict(PoolHealth)
        # A dead worker is remembered until the scheduler has dealt with its journal, and deleted it.
        self._gone = [
            WorkerGone(path.stem, "the node went down while it was running")
            for path in home.work.glob("*.journal")
        ]
        self._pipes_checked_at = 0.0

    def state(self, serving: Generation) -> WorkersState:
        generations = {serving, *(worker.generation for worker in self.all.values())}
        return WorkersState(
            {generation.number: generation.state() for generation in generations},
            [worker.state() for worker in self.all.values()],
            self._gone,
            {pool: health.restarts for pool, health in self._health.items()},
        )

    def resume(self, state: WorkersState) -> dict[int, Generation]:
        generations = {number: Generation.resume(number, one) for number, one in state.generations.items()}
        for one in state.workers:
            self.all[one.id] = WorkerProcess.resume(one, self._child_processes, generations[one.generation])
        self._gone = state.gone
        for pool, restarts in state.restarts.items():
            self._health[pool].restarts = restarts
        return generations

    def handle_order(self, order: Retire | Interrupt | Kill) -> None:
        if (worker := self.all.get(order.worker)) is None:
            return
        if isinstance(order, Retire):
            worker.child.request_exit()
        elif isinstance(order, Interrupt):
            worker.child.signal(INTERRUPT_SIGNAL)
        else:
            worker.kill()

    def status_messages(self) -> list[WorkerUp | WorkerGone]:
        self._forget_settled()
        return [*(worker.up_message() for worker in self.all.values() if worker.is_announced), *self._gone]

    def pools(self, generation: Generation) -> list[ChildInfo]:
        pools = ((name, self._health[name]) for name in generation.config.pools)
        return [
            ChildInfo(name, None, health.restarts, health.error, [health.shortage] if health.shortage else [])
            for name, health in pools
        ]

    def of(self, generation: Generation) -> list[WorkerProcess]:
        return [worker for worker in self.all.values() if worker.generation is generation]

    def start(self, generation: Generation, pool: str) -> None:
        worker = WorkerProcess.start(self._home, self._child_processes, generation, pool, self._open_files)
        self.all[worker.id] = worker

    def announce(self, generation: Generation) -> None:
        for worker in self.of(generation):
            if worker.functions is not None and not worker.is_announced:
                worker.is_announced = True
                if (health := self._health[worker.pool]).error:
                    health.error = None
                    health.backoff = Backoff()
                self._tell(worker.up_message())

    def fill(self, generation: Generation) -> float:
        """Starts what the pools lack. Returns when to look again."""
        look_at = math.inf
        for pool, wanted in generation.wanted.items():
            health = self._health[pool]
            living = [
                w
                for w in self.of(generation)
                if w.pool == pool and not w.child.exit_requested and w.child.exit_code is None
            ]
            if health.error:  # keep trying, one at a time, so that we learn when it works again
                wanted = sum(worker.is_announced for worker in living) + 1
            if wanted <= len(living):
                health.shortage = None
                continue
            fitting = self._fitting(generation, pool, living, wanted - len(living))
            if health.shortage:
                look_at = min(look_at, health.check_memory_at)
            for _ in range(fitting):
                if time.monotonic() < health.backoff.until:
                    look_at = min(look_at, health.backoff.until)
                    break
                try:
                    self.start(generation, pool)
                except OSError as error:
                    self._fail(pool, f"a worker could not be started: {error}")
                    return health.backoff.until
        return look_at

    def _fitting(self, generation: Generation, pool: str, living: list[WorkerProcess], lacking: int) -> int:
        """How many of the workers that a pool lacks fit in memory. Those up to its `min` are started regardless."""
        health = self._health[pool]
        least = max(1, generation.config.pools[pool].min)
        assured = max(
            0,
            least - sum(not worker.journal.needs_recycling for worker in living),
            generation.needed.get(pool, 0) - len(living),
        )
        if lacking <= assured or time.monotonic() < health.check_memory_at:
            return min(lacking, assured)
        sizes = [worker.private_bytes() for worker in living if worker.functions is not None]
        each = _MEMORY_MARGIN * max(1, generation.worker_bytes, statistics.median(sizes or [0]))
        starting = sum(worker.functions is None for worker in self.all.values())
        fitting = max(assured, int((capacity.free_memory() - _SPARE_BYTES) // each) - starting)
        if fitting >= lacking:
            health.shortage = None
            return lacking
        health.check_memory_at = time.monotonic() + _MEMORY_CHECK_EVERY_S
        if health.shortage is None and not (fitting or starting):
            health.shortage = f"another worker, of about {each / 1e6:,.0f} MB, would not fit in memory"
            log.warning("pool %s does not grow: %s", pool, health.shortage)
        return fitting

    def reconcile(self) -> float:
        """Takes in what workers said and who died. Returns when to look again."""
        for worker in self.all.values():
            self._receive(worker)
        if time.monotonic() > self._pipes_checked_at + 1:
            self._unblock_pipes()
            self._check_journals()
        dead = [worker for worker in self.all.values() if worker.child.exit_code is not None]
        if not dead:
            self._child_processes.note_foreign_processes()
            return math.inf
        for worker in dead:
            if worker.earlier_orphans is None:
                worker.earlier_orphans = self._child_processes.unkillable()
                self._note_death(worker)
        orphans = self._child_processes.kill_orphans()
        for worker in dead:
            if not orphans - (worker.earlier_orphans or set()):
                self._remove(worker)
        if not orphans:
            return math.inf
        return time.monotonic() + (1.0 if orphans <= self._child_processes.unkillable() else _SWEEP_EVERY_S)

    def _receive(self, worker: WorkerProcess) -> None:
        age_s = time.monotonic() - worker.child.started_at
        for message in worker.child.link.receive():
            try:
                if isinstance(message, LoadFailed):
                    raise Refused(f"cannot load {worker.generation.config.app}:\n{message.error}")
                self._accept(worker, message)
            except Refused as error:
                self._reject(worker, str(error))
            # The app or a job can write anything to the link, so any error in decoding is possible.
            except Exception as error:
                self._reject(worker, f"its list of jobs cannot be read: {error!r}")
        if worker.child.link.is_garbled and not worker.child.exit_requested:
            log.warning("worker %d wrote something else than a message to its supervisor", worker.child.pid)
            worker.child.signal(signal.SIGKILL)
        if worker.functions is None and worker.error is None and age_s > LOAD_TIMEOUT_S:
            self._reject(worker, f"importing {worker.generation.config.app} took over {LOAD_TIMEOUT_S:.0f}s")
        health = self._health[worker.pool]
        if (
            worker.is_announced
            and age_s > _HEALTHY_AFTER_S
            and worker.child.started_at >= health.backoff.until
        ):
            health.backoff = Backoff()

    def _accept(self, worker: WorkerProcess, loaded: Loaded) -> None:
        generation = worker.generation
        if loaded.version != version.OURS and not generation.is_serving:
            raise Refused(
                f"Rota {loaded.version.release} is installed now, while the node runs {version.RELEASE}; "
                "`rota restart` moves the whole node to it, and its jobs run on"
            )
        if conflict := version.conflict_with(loaded.version):
            raise Refused(conflict)
        generation.check(loaded.functions)
        worker.functions = loaded.functions
        generation.worker_bytes = worker.private_bytes()

    def _reject(self, worker: WorkerProcess, error: str) -> None:
        worker.error = error
        worker.kill()
        if worker.generation.is_serving:
            self._fail(worker.pool, error)
        elif worker.generation.error is None:
            worker.generation.error = error

    def _note_death(self, worker: WorkerProcess) -> None:
        child = worker.child
        health = self._health[worker.pool]
        if child.exit_requested:
            return
        cause = f"worker {child.pid} {describe_exit(child.exit_code or 0)}"
        if not worker.is_announced:
            self._reject(worker, f"{cause} while it was importing {worker.generation.config.app}")
            return
        log.warning("pool %s: %s", worker.pool, cause)
        health.restarts += 1
        # Only a death before the first run counts towards the pool's back-off. A later one may be a job's doing, and
        # `rerun_lost` limits that job.
        if not worker.journal.horizon and time.monotonic() < child.started_at + _HEALTHY_AFTER_S:
            health.backoff.fail()

    def _fail(self, pool: str, error: str) -> None:
        health = self._health[pool]
        if error != health.error:
            log.error("pool %s cannot start a worker, and will keep trying: %s", pool, error)
        health.error = error
        health.restarts = health.restarts + 1
        health.backoff.fail()

    def _remove(self, worker: WorkerProcess) -> None:
        last_output = worker.read_output()
        if spools := self._logged_spools(worker):
            owner = spools.pipe_owner(list(worker.journal.executing()))
            spools.close(owner, last_output)
            if owner.job:
                last_output = b""  # the scheduler finds it in the run's spool
        elif len(worker.journal.executing()) != 1:
            _forward(last_output)
        del self.all[worker.id]
        worker.close()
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

    def _logged_spools(self, worker: WorkerProcess) -> LoggedSpools | None:
        is_logged = worker.generation.config.log_output
        return LoggedSpools(self._home, worker.id, worker.child.pid) if is_logged else None

    def _forget_settled(self) -> None:
        self._gone = [gone for gone in self._gone if self._home.journal(gone.id).exists()]

    def _check_journals(self) -> None:
        for worker in self.all.values():
            if worker.journal.is_damaged:
                worker.child.signal(signal.SIGKILL)
            elif not os.fstat(worker.journal.fileno()).st_nlink:
                # The journal's file was deleted. A new scheduler could not open it, so the worker must be replaced.
                worker.journal.ask_recycling()

    def _unblock_pipes(self) -> None:
        """Empties an output pipe that is full and that its worker has stopped reading.

        The worker reads the pipe in a thread, which needs the GIL. C code that prints while it holds the GIL would
        otherwise block for ever.
        """
        self._pipes_checked_at = time.monotonic()
        for worker in self.all.values():
            room = select.poll()
            room.register(worker.write_fd, select.POLLOUT)
            is_full = not room.poll(0)
            if is_full and worker.journal.pipe_reads == worker.pipe_reads_seen:
                if spools := self._logged_spools(worker):
                    spools.add_apart(
                        spools.pipe_owner(list(worker.journal.executing())), worker.read_output()
                    )
                else:
                    _forward(worker.read_output())
            worker.pipe_reads_seen = worker.journal.pipe_reads


def _forward(output: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stderr.write(escape_controls(output.decode(errors="replace")))
