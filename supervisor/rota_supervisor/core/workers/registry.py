"""The node's workers as the scheduler sees them, and what each one holds."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rota_protocol.jobs.options import Options
from rota_protocol.journal.reader import Journal
from rota_protocol.messages.work import AskDelay, CallFunction, Function, Work
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.messages import Kill, WorkerGone, WorkerUp
from rota_supervisor.store.records import Claim

Functions = dict[str, Function]


def remove_work_file(path: Path) -> None:
    with contextlib.suppress(OSError):  # a job can put anything in its place
        path.unlink()


@dataclass(eq=False, slots=True)
class Worker:
    id: str
    journal: Journal | None
    pid: int = 0
    pool: str = ""
    generation: int = 0
    slots: int = 1
    functions: Functions = field(default_factory=dict)
    claims: dict[int, Claim] = field(default_factory=dict)
    # The options under which each job's runs were dispatched, which a reload does not change.
    options: dict[str, Options] = field(default_factory=dict)
    last_seq: int = 0
    # Its claims run side by side, and not one after another.
    together: bool = False
    dispatched_at: float = float("-inf")
    idle_since: float = 0.0
    # Set while it is given nothing, because it did not pick up its last dispatch.
    silent_until: float = 0.0
    # Some of its claims may not have started yet.
    has_queue: bool = False
    recall_at: float = 0.0
    # The turn that found it on the last run of a batch, behind which the next batch may queue.
    nearly_free_at: float = float("-inf")
    # One of its runs has been asked to stop, so it may have to be killed.
    is_stopping: bool = False
    is_killed: bool = False
    is_retired: bool = False
    gone: WorkerGone | None = None

    @property
    def needs_recycling(self) -> bool:
        return self.journal is None or self.journal.needs_recycling

    @property
    def has_journal(self) -> bool:
        return self.journal is not None and not self.journal.is_damaged

    def can_do(self, work: Work | None) -> bool:
        needs = (
            work.name if isinstance(work, CallFunction) else work.job if isinstance(work, AskDelay) else None
        )
        return needs is None or needs in self.functions

    def shares(self, work: Work | None) -> bool:
        """Whether it would run this beside other runs."""
        return self.slots > 1 and isinstance(work, CallFunction) and self.functions[work.name].is_async


class Registry:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context, self._catalog = context, catalog
        self.workers: dict[str, Worker] = {}
        # Those whose journals this turn must read.
        self.to_check: dict[Worker, None] = {}
        # Autoscaler must be sized again.
        self.has_changed = True
        self._decoded: dict[bytes, Functions] = {}
        self._declared: list[Functions] | None = None
        self._newest: Functions = {}

    def current(self, pool: str) -> list[Worker]:
        """Those that may be given new runs, oldest first."""
        generation = self._context.setup.generation
        return [
            worker
            for worker in self.workers.values()
            if worker.pool == pool
            and worker.generation == generation
            and not (worker.gone or worker.is_retired or worker.is_killed)
        ]

    def arrive(self, up: WorkerUp) -> None:
        journal = Journal.find(self._context.home.journal(up.id))
        worker = Worker(
            up.id, journal, up.pid, up.pool, up.generation, up.slots, self._functions(up.functions)
        )
        worker.last_seq = journal.horizon if journal else 0
        worker.idle_since = self._context.now.mono
        if journal and self._context.draining:
            journal.set_draining()
        self.workers[up.id] = worker
        self.has_changed = True
        if up.generation == self._context.setup.generation:
            self._newest = worker.functions
            self._declare()

    def leave(self, gone: WorkerGone) -> None:
        worker = self._known(gone.id)
        worker.gone = gone
        self.to_check[worker] = None
        self.has_changed = True

    def forget(self, worker: Worker) -> None:
        """For a dead worker, once all that it held is committed."""
        self.workers.pop(worker.id, None)
        self.to_check.pop(worker, None)
        self._context.deadlines.cancel(worker)
        if worker.journal:
            worker.journal.close()
        for path in self._context.home.work.glob(f"{worker.id}.*"):
            remove_work_file(path)
        self._declare()

    def follow_setup(self) -> None:
        self._newest, self._declared = self._functions(self._context.setup.functions), None
        self._decoded = {bytes(self._context.setup.functions): self._newest}
        self._declare()
        self.recall_all()

    def recall_all(self) -> None:
        """Takes back every run that has not started."""
        self.has_changed = True
        for worker in self.workers.values():
            if worker.claims:
                worker.recall_at = float("-inf")
                self.to_check[worker] = None

    def resync(self) -> None:
        """Learns from the store what each worker holds: at a start, and after a turn that failed."""
        claims = self._context.store.queue.claims()
        for worker in self.workers.values():
            worker.claims = {}
            if worker.gone:
                self.to_check[worker] = None
        for claim in claims:
            if claim.worker not in self.workers:
                self.leave(WorkerGone(claim.worker, "the node went down while it was running"))
            worker = self.workers[claim.worker]
            worker.claims[claim.seq] = claim
            worker.last_seq = max(worker.last_seq, claim.seq)
            worker.has_queue = True
            worker.options.setdefault(claim.job, self._catalog.options(claim.job))
        for worker in self.workers.values():
            if (
                worker.journal
                and not worker.gone
                and worker.journal.executing().keys() - worker.claims.keys()
            ):
                log.warning(
                    "worker %d is executing a run that another node has taken over; ending it", worker.pid
                )
                self.kill(worker)
        self.recall_all()

    def kill(self, worker: Worker) -> None:
        worker.is_killed = self.has_changed = True
        self._context.effects.append(Kill(worker.id))

    def claim_of(self, token: str | None) -> tuple[Worker, Claim] | None:
        """The attempt that a request's `caller` names, if it is running here."""
        worker_id, _, seq = (token or "").rpartition("/")
        worker = self.workers.get(worker_id)
        claim = worker.claims.get(int(seq)) if worker and seq.isdecimal() else None
        return (worker, claim) if worker and claim else None

    def _known(self, worker_id: str) -> Worker:
        if worker_id not in self.workers:
            self.workers[worker_id] = Worker(worker_id, Journal.find(self._context.home.journal(worker_id)))
        return self.workers[worker_id]

    def _functions(self, catalogue: msgspec.Raw) -> Functions:
        data = bytes(catalogue)
        if data not in self._decoded:
            self._decoded[data] = {f.name: f for f in msgspec.msgpack.decode(data, type=list[Function])}
        return self._decoded[data]

    def _declare(self) -> None:
        """A replacement imports what is on disk, so workers may differ. The node has what any of them has."""
        if not self._context.is_loaded:
            return
        generation = self._context.setup.generation
        living = [w.functions for w in self.workers.values() if w.generation == generation and not w.gone]
        versions = list(
            {id(functions): functions for functions in reversed([*living, self._newest])}.values()
        )
        if versions != self._declared:
            self._declared = versions
            self._catalog.declare(
                {n: f for functions in reversed(versions) for n, f in functions.items()}.values()
            )
