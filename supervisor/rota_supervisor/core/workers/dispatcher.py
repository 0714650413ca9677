"""Handing ready runs to workers.

It keeps, for each pool, a heap of the jobs that have ready runs. That is only a hint of where to look: the
store decides what is claimed.
"""

from __future__ import annotations

import functools
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from rota_protocol.messages.work import Assignment, Dispatch, RunProgram
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.events import Send
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs.key_changes import KeyChanges
from rota_supervisor.core.workers.batch_size import BatchSizes
from rota_supervisor.core.workers.extra_workers import ExtraWorkers
from rota_supervisor.core.workers.journal_reader import BATCH_TIMEOUT_S
from rota_supervisor.core.workers.registry import Registry, Worker
from rota_supervisor.store.records import Claim, Hint, Rank, RunRow

# While a worker is idle, the unstarted rest of another's batch comes back this soon.
_SHARE_AFTER_S = 0.005
_CONTENDED_S = 0.003
_ASIDE_STEPS_PER_TURN = 100
_BYTES_PER_TURN = 16 * 2**20
_LOWEST_PRIORITY = -(2**31)


class Dispatcher:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        batch_sizes: BatchSizes,
        extra_workers: ExtraWorkers,
        key_changes: KeyChanges,
    ) -> None:
        self._context, self._catalog, self._registry, self._batch_sizes = (
            context,
            catalog,
            registry,
            batch_sizes,
        )
        self._extra_workers, self._key_changes = extra_workers, key_changes
        self._heads: dict[str, Rank] = {}
        self._lines: defaultdict[str, list[tuple[Rank, str]]] = defaultdict(list)
        self._at_limit: dict[str, Rank] = {}
        self._to_step_aside: set[str] = set()
        # The jobs that this turn has given something to start.
        self._fresh: set[str] = set()
        # Those of them that have new ready runs.
        self._readied: set[str] = set()
        # The pools whose due runs found no worker in the last turn.
        self.starved: set[str] = set()
        # How many more workers each pool needs for the runs that its jobs wait for.
        self.to_lend: dict[str, int] = {}
        self._bytes_given = 0

    def resync(self) -> None:
        self._heads.clear()
        self._lines.clear()
        self._at_limit.clear()
        self._to_step_aside.clear()
        for job, rank in self._context.store.queue.heads().items():
            self._offer(job, rank)

    def made_room(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            if job in self._at_limit:
                self._offer(job, self._at_limit.pop(job))
                self._fresh.add(job)

    def waiting_jobs(self, pool: str) -> Iterable[str]:
        return (job for rank, job in self._lines[pool] if self._heads.get(job) == rank)

    def dispatch(self) -> None:
        context, cluster = self._context, self._context.store.cluster
        self._take_news()
        self.starved.clear()
        self.to_lend.clear()
        self._bytes_given = 0
        has_lease = cluster is None or context.now.mono < cluster.lease.stop_at
        if has_lease and context.is_loaded and not context.draining:
            self._serve_pools()
        if cluster and any(job in self._heads or not self._catalog.runnable(job) for job in self._fresh):
            cluster.tell(Hint.WORK)
        elif cluster and not self._readied.isdisjoint(self._at_limit):
            cluster.tell(Hint.WORK)  # the node whose run will make room must know that one waits
        self._fresh.clear()
        self._readied.clear()

    def _serve_pools(self) -> None:
        if self._to_step_aside:
            self._step_aside()
        has_batches = any(
            worker.has_queue and len(worker.claims) > 1 for worker in self._registry.workers.values()
        )
        for pool in self._context.config.pools:
            if self._lines[pool] or has_batches:
                self._serve(pool)

    def _take_news(self) -> None:
        self._context.store.queue.pass_keys()
        readied = self._context.store.changes.readied
        self._fresh.update(readied)
        self._readied.update(readied)
        for job, rank in readied.items():
            self._offer(job, rank)
        readied.clear()

    def _offer(self, job: str, rank: Rank) -> None:
        spec = self._catalog.runnable(job)
        # A claim starts at this rank, so it must not pass the runs that wait for room.
        rank = min(rank, self._at_limit.get(job, rank))
        if spec is None:
            if not self._catalog.is_present(job) and not self._catalog.options(job).ordered:
                self._to_step_aside.add(job)
        elif job not in self._heads or rank < self._heads[job]:
            self._heads[job] = rank
            heapq.heappush(self._lines[spec.options.pool], (rank, job))

    def _step_aside(self) -> None:
        for _ in range(_ASIDE_STEPS_PER_TURN):
            if not self._to_step_aside:
                return
            job = self._to_step_aside.pop()
            if self._context.store.queue.step_aside(job, 100):
                self._to_step_aside.add(job)
            self._take_news()
        self._context.deadlines.set("again", self._context.now.mono)

    def _best(self, line: list[tuple[Rank, str]]) -> tuple[Rank, str] | None:
        while line and self._heads.get(line[0][1]) != line[0][0]:
            heapq.heappop(line)
        return line[0] if line else None

    def _serve(self, pool: str) -> None:
        workers, line, passed_over = self._registry.current(pool), self._lines[pool], []
        # Where memory is short, the last free worker must not go to one more job that will wait.
        is_lending_first = self._context.shortage(pool) and self._lend(pool, workers)
        free = [] if is_lending_first else self._free(pool, workers)
        while free and self._best(line):
            if self._bytes_given > _BYTES_PER_TURN:
                self._context.deadlines.set("again", self._context.now.mono)
                break
            rank, job = heapq.heappop(line)
            del self._heads[job]
            spec = self._catalog.runnable(job)
            if spec and not self._hand_out(spec, rank, free, self._best(line)):
                passed_over.append((job, rank))
        for job, rank in passed_over:
            self._offer(job, rank)
        if self._best(line):
            self.starved.add(pool)
            if not is_lending_first and self._extra_workers.is_needed:
                self._lend(pool, workers)
        if any(not worker.claims for worker in free):
            for worker in workers:
                if worker.has_queue and len(worker.claims) > 1 and not worker.together:
                    worker.recall_at = min(worker.recall_at, worker.dispatched_at + _SHARE_AFTER_S)
                    self._context.deadlines.set_by(
                        worker, max(worker.recall_at, self._context.now.mono + 0.001)
                    )

    def _lend(self, pool: str, workers: list[Worker]) -> bool:
        """Whether the pool has a worker whose job waits, and may be lent others."""
        if (loan := self._extra_workers.loan(pool, workers)) is None:
            return False
        (idle, sharing, _), room, lacking = self._available(pool, workers), loan.workers, 0
        while (room or sharing) and (run := next(loan.runs, None)):
            spec = self._catalog.runnable(run.job)
            if spec is None or self._key_changes.holds_back(spec):
                continue
            able = (w for w in [*sharing, *idle[:room]] if w.can_do(spec.work) and self._room(w, spec))
            if (worker := next(able, None)) is None:
                lacking, room = lacking + bool(room), max(0, room - 1)
            elif claims := self._take_run(run):
                room -= worker in idle
                self._give(worker, spec, claims)
                self._context.store.queue.assign(claims, self._context.now.wall)
                idle, sharing, _ = self._available(pool, workers)
        self.to_lend[pool] = lacking
        return True

    def _take_run(self, run: RunRow) -> list[Claim]:
        taken = self._context.store.queue.take_run(run, self._catalog.concurrency(run.job))
        if taken.is_contended:
            self._context.deadlines.set_by("again", self._context.now.mono + _CONTENDED_S)
        return self._key_changes.fit_to_start(run.job, taken.claims)

    def _free(self, pool: str, workers: list[Worker]) -> list[Worker]:
        """Those that may take any run. A worker whose job waits counts towards `max` like any other."""
        room = self._context.config.pools[pool].max - sum(1 for worker in workers if worker.claims)
        if room < 0:
            return []
        idle, sharing, nearly_free = self._available(pool, workers)
        return idle[:room] + sharing or nearly_free

    def _available(self, pool: str, workers: list[Worker]) -> tuple[list[Worker], list[Worker], list[Worker]]:
        """The idle, those with free slots, and the nearly free. The last used come first, so others can idle out."""
        now = self._context.now.mono
        idle: list[Worker] = []
        sharing: list[Worker] = []
        nearly_free: list[Worker] = []
        for worker in workers:
            if worker.silent_until > now:
                continue
            if not worker.claims:
                kind = idle
            elif worker.together and len(worker.claims) < worker.slots and not worker.is_stopping:
                kind = sharing
            elif worker.nearly_free_at == now and not worker.is_stopping:
                kind = nearly_free
            else:
                continue
            # While imports fail, a worker that needs recycling is better than none.
            if not worker.needs_recycling or (worker.has_journal and self._context.imports_fail(pool)):
                kind.append(worker)
        if len(idle) > 1:
            idle.sort(key=lambda worker: -worker.idle_since)
        return idle, sharing, nearly_free

    def _hand_out(
        self, spec: JobSpec, rank: Rank, free: list[Worker], rival: tuple[Rank, str] | None
    ) -> bool:
        """Whether any of the free workers could take the job. Those that get runs may leave `free`."""
        if self._key_changes.holds_back(spec):
            return False
        able = [worker for worker in free if worker.can_do(spec.work)]
        rooms = {worker: room for worker in able if (room := self._room(worker, spec))}
        if not rooms:
            if able:  # let one worker run empty, or a stream of async runs would keep this job out for ever
                free.remove(min(able, key=lambda worker: len(worker.claims)))
            return False
        takers = list(rooms)[:1] if rival else list(rooms)
        taken = self._context.store.queue.take(
            spec.name,
            sum(rooms[worker] for worker in takers),
            -rival[0][0] if rival else _LOWEST_PRIORITY,
            self._catalog.concurrency(spec.name),
            rank,
        )
        if taken.is_contended:
            self._context.deadlines.set_by("again", self._context.now.mono + _CONTENDED_S)
            return False
        self._at_limit.pop(spec.name, None)
        claims = self._key_changes.fit_to_start(spec.name, taken.claims)
        takers = sorted(takers[: len(claims)], key=rooms.__getitem__)
        given = 0
        for index, worker in enumerate(takers):
            share = min(rooms[worker], -(-(len(claims) - given) // (len(takers) - index)))
            self._give(worker, spec, claims[given : given + share])
            given += share
            if not worker.together or len(worker.claims) >= worker.slots:
                free.remove(worker)
        if claims:
            self._context.store.queue.assign(claims, self._context.now.wall)
        if taken.rest and taken.at_limit and len(claims) == len(taken.claims):
            self._at_limit[spec.name] = taken.rest
        elif taken.rest:
            self._offer(spec.name, taken.rest)
        return True

    def _room(self, worker: Worker, spec: JobSpec) -> int:
        if self._batch_sizes.suspects[spec.name]:
            return 0 if worker.claims else 1
        if worker.shares(spec.work):
            is_welcome = not worker.claims or (worker.together and _may_share(worker, spec))
            return worker.slots - len(worker.claims) if is_welcome else 0
        travels_alone = isinstance(spec.work, RunProgram) or not spec.options.rerun_lost
        size = 1 if travels_alone else self._batch_sizes.batch_size(spec.name)
        if not worker.claims:
            return size
        # The next batch may queue behind the last run of this one, so that the worker never waits for a commit.
        is_same_job = all(claim.job == spec.name for claim in worker.claims.values())
        return size if size > 1 and is_same_job and not worker.together else 0

    def _give(self, worker: Worker, spec: JobSpec, claims: list[Claim]) -> None:
        assert spec.work
        now, unsettled, runs, seq = self._context.now.mono, list(worker.claims), [], worker.last_seq
        wall = self._context.now.wall
        for claim in claims:
            seq += 1
            claim.worker, claim.seq = worker.id, seq
            worker.claims[seq] = claim
            run = Assignment(seq, claim.id, claim.attempt, claim.due, claim.payload)
            # A retry falls due later, but stands for the same slot.
            if claim.occurrence and claim.attempt > 1:
                run.due = self._context.store.jobs.state(spec.name).occurrences[0].due
            # It is further ahead than the lead only if the clock was set back after it fell due.
            if claim.due > wall:
                run.start_at = now + min(claim.due - wall, self._context.lead_s)
            runs.append(run)
            self._bytes_given += len(claim.payload)
            claim.payload = b""
        worker.last_seq, worker.dispatched_at, worker.recall_at = seq, now, float("inf")
        is_suspect = self._batch_sizes.suspects[spec.name] > 0
        self._batch_sizes.suspects[spec.name] -= is_suspect
        worker.together, worker.has_queue = worker.shares(spec.work) and not is_suspect, True
        worker.options[spec.name] = spec.options
        if (cluster := self._context.store.cluster) and worker.journal:
            is_exclusive = spec.options.concurrency or any(claim.key or claim.occurrence for claim in claims)
            worker.journal.note_lease(cluster.lease.stop_at, seq if is_exclusive else 0)
        look_at = now + min(BATCH_TIMEOUT_S, spec.options.timeout or BATCH_TIMEOUT_S)
        (self._context.deadlines.set_by if unsettled else self._context.deadlines.set)(worker, look_at)
        self._context.after_sending.append(functools.partial(_note_sent, worker, now))
        limits = (spec.options.timeout or math.inf, spec.options.kill_after)
        self._context.staged.append(
            Send(worker.id, Dispatch(spec.name, spec.work, runs, unsettled, worker.together, *limits))
        )


def _may_share(worker: Worker, spec: JobSpec) -> bool:
    """A run that may not run again must not die of another job's crash, so such a job has workers of its own."""
    other = next(iter(worker.claims.values())).job
    if spec.options.rerun_lost:
        return worker.options[other].rerun_lost > 0
    return other == spec.name and all(claim.job == other for claim in worker.claims.values())


def _note_sent(worker: Worker, given_at: float, sent_at: float) -> None:
    """A worker's time to pick up its runs counts from when they left, however long the commit took."""
    if worker.dispatched_at == given_at:
        worker.dispatched_at, worker.recall_at = sent_at, worker.recall_at + sent_at - given_at
