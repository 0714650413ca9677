"""The node's workers, and the only place where a worker's state changes."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping

from rota_protocol.journal.contents import Executing
from rota_protocol.messages.model import State
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.workers.declared_functions import DeclaredFunctions
from rota_supervisor.core.workers.run_lengths import EndingSoon
from rota_supervisor.core.workers.worker import Phase, Sharing, Worker
from rota_supervisor.messages import Kill, Retire, WorkerGone, WorkerUp
from rota_supervisor.store.run_records import Claim, RunRow

_NONE_ENDING = EndingSoon()

_MOST_ARRIVALS = 1000


class Registry:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._functions = DeclaredFunctions(catalog)
        self._workers: dict[str, Worker] = {}
        self._to_check: dict[Worker, None] = {}
        self.pools_need_sizing = True
        # Those whose names are not stored yet.
        self.arrivals: deque[Worker] = deque(maxlen=_MOST_ARRIVALS)

    @property
    def workers(self) -> Collection[Worker]:
        return self._workers.values()

    @property
    def to_check(self) -> Collection[Worker]:
        """Those whose journals this turn must read."""
        return self._to_check

    def get(self, worker_id: str | None) -> Worker | None:
        return self._workers.get(worker_id or "")

    def current(self, pool: str) -> list[Worker]:
        """Those that may be given new runs, oldest first."""
        generation = self._context.setup.generation
        return [
            worker
            for worker in self._workers.values()
            if worker.pool == pool
            and worker.generation == generation
            and worker.phase is Phase.KEPT
            and not worker.gone
        ]

    def worker_of(self, run: RunRow) -> Worker | None:
        """The worker that has the run's claim, if it is on this node."""
        worker = self.get(run.worker) if run.state is State.RUNNING else None
        return worker if worker and run.seq in worker.claims else None

    def claim_of(self, token: str | None) -> tuple[Worker, Claim] | None:
        """The attempt that a request's `caller` names, if it is running here."""
        worker_id, _, seq = (token or "").rpartition("/")
        worker = self._workers.get(worker_id)
        claim = worker.claims.get(int(seq)) if worker and seq.isdecimal() else None
        return (worker, claim) if worker and claim else None

    # Workers come and go.

    def arrive(self, up: WorkerUp) -> None:
        journal = self._context.files.open_journal(up.id)
        functions = self._functions.decode(up.functions)
        worker = self._workers[up.id] = Worker(
            up.id, journal, up.pid, up.pool, up.generation, up.slots, functions, up.threads
        )
        self.arrivals.append(worker)
        worker.last_seq = journal.horizon if journal else 0
        worker.idle_since = self._context.now.mono
        if journal and self._context.draining:
            journal.set_draining()
        self.pools_need_sizing = True
        if up.generation == self._context.setup.generation:
            self._functions.newest = functions
            self._declare()

    def leave(self, gone: WorkerGone) -> None:
        if gone.id not in self._workers:
            self._workers[gone.id] = Worker(gone.id, self._context.files.open_journal(gone.id))
        worker = self._workers[gone.id]
        worker.gone = gone
        self.check(worker)
        self.pools_need_sizing = True

    def forget(self, worker: Worker) -> None:
        """For a dead worker, once what became of its claims is committed."""
        self._workers.pop(worker.id, None)
        self._to_check.pop(worker, None)
        self._context.deadlines.cancel(worker)
        if worker.journal:
            worker.journal.close()
        self._context.files.remove_all(worker.id)
        self._declare()

    def kill(self, worker: Worker) -> None:
        worker.phase = Phase.KILLED
        self.pools_need_sizing = True
        self._context.effects.append(Kill(worker.id))

    def retire(self, worker: Worker) -> None:
        if worker.phase is Phase.KEPT:
            worker.phase = Phase.RETIRED
            self._context.effects.append(Retire(worker.id))

    def follow_setup(self) -> None:
        self._functions.begin_generation(self._context.setup.functions)
        self._declare()
        self._recall_all()

    def begin_drain(self) -> None:
        for worker in self._workers.values():
            if worker.journal:
                worker.journal.set_draining()
        self._recall_all()

    def close(self) -> None:
        for worker in self._workers.values():
            if worker.journal:
                worker.journal.close()

    def _declare(self) -> None:
        if self._context.is_loaded:
            generation = self._context.setup.generation
            self._functions.declare(
                w.functions for w in self.workers if w.generation == generation and not w.gone
            )

    # Their journals are read.

    def check(self, worker: Worker) -> None:
        self._to_check[worker] = None

    def end_checks(self, unread: Iterable[Worker]) -> None:
        """Those that this turn had no room for come first in the next."""
        for worker in self._to_check:
            worker.ending_soon = _NONE_ENDING
        self._to_check = dict.fromkeys(unread)

    def note_notified(self, worker_id: str) -> None:
        if worker := self._workers.get(worker_id):
            worker.silent_until = None
            self.check(worker)

    def note_silent(self, worker: Worker, for_s: float) -> None:
        worker.silent_until = self._context.now.mono + for_s

    def note_run_length(self, worker: Worker, job: str, took_s: float) -> None:
        worker.run_lengths.note(job, took_s)

    def note_executing(
        self, worker: Worker, executing: Mapping[int, Executing], has_ended_an_attempt: bool
    ) -> None:
        """After a read of its journal, once the claims that are over have been removed."""
        now = self._context.now.mono
        worker.has_queue = any(seq not in executing for seq in worker.claims)
        if worker.sharing is Sharing.THREADS:
            claims = worker.claims
            starts = ((claims[seq].job, one.started) for seq, one in executing.items() if seq in claims)
            worker.ending_soon = worker.run_lengths.ending_soon(starts, now)
        if has_ended_an_attempt and len(worker.claims) == 1 and not (worker.has_queue or worker.together):
            worker.nearly_free_at = now
        if not worker.claims:
            worker.idle_since = now
            self.pools_need_sizing |= (
                worker.needs_recycling or worker.generation != self._context.setup.generation
            )

    def note_stopping(self, worker: Worker, is_stopping: bool) -> None:
        worker.is_stopping = is_stopping

    def distrust_journal(self, worker: Worker) -> None:
        if worker.journal:
            worker.journal.is_damaged = True

    # They are given claims, and claims are taken from them.

    def give(self, worker: Worker, spec: JobSpec, claims: list[Claim], together: bool) -> None:
        """Gives each claim its token."""
        now, seq = self._context.now.mono, worker.last_seq
        for claim in claims:
            seq += 1
            claim.worker = worker.id
            claim.seq = seq
            worker.claims[seq] = claim
        worker.last_seq = seq
        worker.last_start_at = max(worker.last_start_at, claims[-1].start_at)
        worker.options[spec.name] = spec.options
        worker.sharing = worker.sharing_for(spec) if together else None
        worker.has_queue = True
        worker.dispatched_at = now
        worker.recall_at = None
        self._context.after_sending.append(functools.partial(self._note_sent, worker, now))

    def _note_sent(self, worker: Worker, given_at: float, sent_at: float) -> None:
        """A worker's time to pick up its runs counts from when they left, however long the commit took."""
        if worker.dispatched_at == given_at:
            worker.dispatched_at = sent_at
            if worker.recall_at is not None:
                worker.recall_at += sent_at - given_at

    def remove_claims(self, worker: Worker, seqs: Iterable[int]) -> list[Claim | None]:
        """None stands for one that it no longer has."""
        pop = worker.claims.pop
        return [pop(seq, None) for seq in seqs]

    def recall_by(self, worker: Worker, at: float) -> float:
        """Has its unstarted claims taken back at the first read of its journal after that time. Returns the time."""
        worker.recall_at = at if worker.recall_at is None else min(worker.recall_at, at)
        return worker.recall_at

    def recall_now(self, worker: Worker) -> None:
        self.recall_by(worker, self._context.now.mono)
        self.check(worker)

    def revoke_unstarted(self, concerns: Callable[[Claim], bool] = lambda _: True) -> None:
        """From this moment, no worker that has such a claim starts anything that it has been given."""
        for worker in self._workers.values():
            if worker.has_queue and worker.journal and any(map(concerns, worker.claims.values())):
                worker.journal.read(revoke_through=worker.last_seq)
                self._context.deadlines.set(worker, self.recall_by(worker, self._context.now.mono))

    def _recall_all(self) -> None:
        self.pools_need_sizing = True
        for worker in self._workers.values():
            if worker.claims:
                self.recall_now(worker)

    def note_cancelled(self, run_ids: Collection[int]) -> dict[int, Worker]:
        """Those runs are to end as cancelled. Returns the worker of each that is on this node."""
        found = {}
        for worker in self._workers.values():
            for claim in worker.claims.values():
                if claim.id in run_ids:
                    found[claim.id] = worker
                    if not claim.cancelling:
                        claim.cancelling = True
                        self._context.after_rollback.append(
                            functools.partial(setattr, claim, "cancelling", False)
                        )
        return found

    def resync(self) -> None:
        """Learns each worker's claims from the store: at a start, and after a turn that failed."""
        claims = self._context.store.queue.claims()
        for worker in self._workers.values():
            worker.claims = {}
            if worker.gone:
                self.check(worker)
        for claim in claims:
            if claim.worker not in self._workers:
                self.leave(WorkerGone(claim.worker, "the node went down while it was running"))
            worker = self._workers[claim.worker]
            worker.claims[claim.seq] = claim
            worker.last_seq = max(worker.last_seq, claim.seq)
            worker.has_queue = True
            worker.options.setdefault(claim.job, self._catalog.options(claim.job))
        for worker in self._workers.values():
            executing = worker.journal.executing() if worker.journal and not worker.gone else {}
            if executing.keys() - worker.claims.keys():
                log.warning(
                    "worker %d is executing a run that another node has taken over; ending it", worker.pid
                )
                self.kill(worker)
            elif shared := [seq for seq, attempt in executing.items() if attempt.lane]:
                # Only runs that share use a lane but the first. One long run must not keep the other lanes empty.
                spec = self._catalog.runnable(worker.claims[shared[0]].job)
                worker.sharing = worker.sharing or (worker.sharing_for(spec) if spec else None)
        self._recall_all()
