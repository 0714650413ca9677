"""Handing ready runs to workers."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rota_protocol.messages.work import Assignment, Dispatch
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.dispatch import free_workers
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.dispatch.claiming import Claiming
from rota_supervisor.core.dispatch.extra_workers import ExtraWorkers
from rota_supervisor.core.dispatch.forecast import Forecast
from rota_supervisor.core.dispatch.ready_jobs import ReadyJobs
from rota_supervisor.core.dispatch.work_hint import WorkHint
from rota_supervisor.core.events import Send
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.runs import absent_jobs
from rota_supervisor.core.runs.key_changes import KeyChanges
from rota_supervisor.core.workers.journal_reader import BATCH_TIMEOUT_S
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.run_records import Claim, Rank, RunRow, Wanted

# While a worker is idle, the unstarted rest of another's batch comes back this soon.
_SHARE_AFTER_S = 0.005
# When to try again for a job whose running runs another node is counting.
_CONTENDED_S = 0.003
_ABSENT_JOB_STEPS_PER_TURN = 100
_BYTES_PER_TURN = 16 * 2**20


class Dispatcher:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        batch_sizes: BatchSizes,
        extra_workers: ExtraWorkers,
        key_changes: KeyChanges,
        starts: Starts,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._batch_sizes = batch_sizes
        self._extra_workers = extra_workers
        self._key_changes = key_changes
        self.starts = starts
        self._ready = ReadyJobs(catalog, starts.pauses)
        self._claiming = Claiming(context)
        self._forecast = Forecast(context, catalog, self._ready, batch_sizes)
        self._bytes_given = 0
        self._work_hint = WorkHint(context, catalog, self._ready)
        # The pools whose due runs found no worker in the last turn.
        self.starved: set[str] = set()
        # How many more workers each pool needs for the runs that its jobs wait for.
        self.extra_needed: dict[str, int] = {}

    def resync(self) -> None:
        self._ready.reset(self._context.store.queue.heads().get())

    def offer(self, heads: dict[str, Rank]) -> None:
        for job, rank in heads.items():
            self._ready.offer(job, rank)

    def made_room(self, jobs: Iterable[str]) -> None:
        for job in jobs:
            if job in self._ready.at_limit:
                self._ready.offer(job, self._ready.at_limit.pop(job))
                self._work_hint.note_new_room(job)

    def waiting_jobs(self, pool: str, most: int) -> tuple[list[str], float]:
        return self._ready.sample(pool, most)

    def dispatch(self) -> None:
        context, store = self._context, self._context.store
        self.starved.clear()
        self.extra_needed.clear()
        self._bytes_given = 0
        # A turn that follows one which started nothing asks the store as often as it takes, so no job can starve.
        was_in_vain = self._claiming.postponed and not self._claiming.has_assigned
        self._claiming = Claiming(context, may_postpone=store.gathers and not was_in_vain)
        # Gates are locked once in each turn, so if more may be touched they are left to the commit.
        opens_gates = not context.awaits_changes
        if opens_gates:
            store.queue.open_gates()
        self._note_readied()
        self._ready.end_deferrals(context.now.mono)
        has_lease = store.cluster is None or context.now.mono < store.cluster.lease.stop_at
        may_start = has_lease and context.is_loaded and not context.draining
        if may_start and store.gathers and self._read_ahead():
            self._note_readied()
            if opens_gates:
                store.summary.expected.clear()
        context.finish_reads()
        if may_start:
            self._serve_pools()
            self._claiming.write()
        context.finish_reads()
        if may_start and (self._ready.held_back or self.starts.to_sort):
            self.starts.sort_ready_runs(self._ready.held_back)
        if (deferred_until := self._ready.next_deferral_end()) is not None:
            context.turn_again(deferred_until - context.now.mono)
        if self._note_readied() or self._claiming.postponed:
            context.turn_again()
        self._work_hint.send_if_needed(self._claiming.has_unused_runs)

    def note_commit(self) -> None:
        """Some runs are known to be ready only now."""
        self._context.store.summary.expected.clear()
        if self._note_readied():
            self._context.turn_again()
            self._work_hint.note_commit()

    def _read_ahead(self) -> bool:
        """Whether it has made a round trip."""
        context, wanted = self._context, []
        for pool in context.config.pools:
            if (context.store.summary.expected or self._ready.best(pool)) and (
                free := free_workers.within_max(context, pool, self._registry.current(pool))
            ):
                wanted += self._forecast.wanted(pool, free)
        if wanted:
            self._claiming.read_ahead(wanted)
        return bool(wanted)

    def _note_readied(self) -> bool:
        """Whether there were any."""
        if not (readied := self._context.store.summary.readied):
            return False
        self._work_hint.note_new_runs(readied)
        self.offer(readied)
        readied.clear()
        return True

    def _serve_pools(self) -> None:
        if self._ready.absent:
            self._block_absent()
        has_batches = any(worker.has_batch for worker in self._registry.workers)
        for pool in self._context.config.pools:
            if has_batches or self._ready.best(pool):
                self._serve(pool)

    def _block_absent(self) -> None:
        for _ in range(_ABSENT_JOB_STEPS_PER_TURN):
            if not self._ready.absent:
                return
            job = self._ready.absent.pop()
            if absent_jobs.block_ready_runs(self._context, job):
                self._ready.absent.add(job)
                store = self._context.store
                store.queue.open_gates().get()
                store.summary.disturbed.update(store.summary.readied)  # what was read ahead lacks these
                self._note_readied()
        self._context.turn_again()

    def _serve(self, pool: str) -> None:
        context = self._context
        workers = self._registry.current(pool)
        # Where memory is short, the last free worker must not go to one more job that will wait.
        serves_only_awaited = context.shortage(pool) and self._serve_awaited(pool, workers)
        free = [] if serves_only_awaited else free_workers.within_max(context, pool, workers)
        passed_over = []
        while free and self._bytes_given <= _BYTES_PER_TURN and (head := self._ready.pop(pool)):
            spec = self._catalog.runnable(head[1])
            if spec and not self._hand_out(pool, spec, head[0], free):
                passed_over.append(head)
                if spec.name in self._claiming.postponed:  # the jobs behind it must not take its workers
                    break
        if self._bytes_given > _BYTES_PER_TURN:
            context.turn_again()
        for rank, job in passed_over:
            self._ready.offer(job, rank)
        if self._ready.best(pool):
            self.starved.add(pool)
            if not serves_only_awaited and self._extra_workers.is_needed:
                self._serve_awaited(pool, workers)
        if any(not worker.claims for worker in free):
            self._share_batches(workers)

    def _share_batches(self, workers: list[Worker]) -> None:
        now = self._context.now.mono
        for worker in workers:
            if worker.has_batch and not worker.together:
                recall_at = self._registry.recall_by(
                    worker, max(worker.dispatched_at or now, worker.last_start_at) + _SHARE_AFTER_S
                )
                self._context.deadlines.set_by(worker, max(recall_at, now + 0.001))

    def _serve_awaited(self, pool: str, workers: list[Worker]) -> bool:
        """Starts the runs that the pool's jobs wait for. Returns whether the pool may have extra workers for them."""
        self._claiming.write()  # the search reads the states of runs
        if (allowance := self._extra_workers.allowance(pool, workers)) is None:
            return False
        idle, sharing, _ = free_workers.available(self._context, pool, workers)
        room = allowance.workers
        lacking = 0
        while (room or sharing) and (run := next(allowance.runs, None)):
            spec = self._catalog.runnable(run.job)
            if spec is None or self._key_changes.must_wait(spec) or self.starts.pauses.of_job(run.job):
                continue
            if not self._allowed(run.job, (-run.priority, run.line)):
                continue
            able = (w for w in [*sharing, *idle[:room]] if w.can_do(spec.work) and self._room(w, spec))
            if (worker := next(able, None)) is None:
                lacking += bool(room)
                room = max(0, room - 1)
            elif claims := self.starts.plan(spec, self._take_run(run), {worker: 1}).shares.get(worker):
                room -= worker in idle
                self._give(worker, spec, claims)
                self._claiming.write()
                idle, sharing, _ = free_workers.available(self._context, pool, workers)
        self.extra_needed[pool] = lacking
        return True

    def _take_run(self, run: RunRow) -> list[Claim]:
        concurrency = self._catalog.concurrency(run.job)
        taken = self._claiming.take(
            Wanted(run.job, 1, concurrency, start=(-run.priority, run.line), only=run.id)
        )
        assert taken
        if taken.is_contended:
            self._context.turn_again(_CONTENDED_S)
        return self._key_changes.fit_to_start(run.job, taken.claims)

    def _hand_out(self, pool: str, spec: JobSpec, rank: Rank, free: list[Worker]) -> bool:
        """Whether any of the free workers could take the job. Those that get runs may leave `free`."""
        able = [worker for worker in free if worker.can_do(spec.work)]
        rooms = {worker: room for worker in able if (room := self._room(worker, spec))}
        if not rooms:
            if able:  # let one worker run empty, or a stream of async runs would keep this job out for ever
                free.remove(min(able, key=lambda worker: len(worker.claims)))
            return False
        if self._claiming.postpones(spec.name) or self._key_changes.must_wait(spec):
            return False
        if not (most := self._allowed(spec.name, rank)):
            return False
        if rival := self._ready.best(pool):
            rooms = dict([next(iter(rooms.items()))])
        limit = int(min(most, sum(rooms.values())))
        wanted = Wanted(spec.name, limit, self._catalog.concurrency(spec.name), start=rank)
        if rival:
            wanted.min_priority = -rival[0][0]
        if (taken := self._claiming.take(wanted)) is None:
            return False
        if taken.is_contended:
            self._context.turn_again(_CONTENDED_S)
            return False
        self._ready.at_limit.pop(spec.name, None)
        claims = self._key_changes.fit_to_start(spec.name, taken.claims)
        plan = self.starts.plan(spec, claims, rooms)
        for worker, share in plan.shares.items():
            self._give(worker, spec, share)
            if not worker.free_places:
                free.remove(worker)
        given = sum(map(len, plan.shares.values()))
        if plan.left:
            self._ready.defer(spec.name, rank, self._context.now.mono + plan.wait_s)
        elif taken.rest and taken.claims and not given:
            # They were all sent to gates, and so may the rest be. That must not take up the whole turn.
            self._ready.defer(spec.name, taken.rest, self._context.now.mono)
        elif taken.rest and taken.at_limit and given == len(taken.claims):
            self._ready.at_limit[spec.name] = taken.rest
        elif taken.rest:
            self._ready.offer(spec.name, taken.rest)
        return True

    def _allowed(self, job: str, rank: Rank) -> float:
        """How many of its runs its rate allows now. If none, the job is passed over until it does."""
        runs, wait_s = self.starts.allowance(job)
        if not runs:
            self._ready.defer(job, rank, self._context.now.mono + wait_s)
        return runs

    def _room(self, worker: Worker, spec: JobSpec) -> int:
        return free_workers.room_for(worker, spec, self._batch_sizes)

    def _give(self, worker: Worker, spec: JobSpec, claims: list[Claim]) -> None:
        assert spec.work
        context = self._context
        options = spec.options
        unsettled = list(worker.claims)
        if runs_alone := self._batch_sizes.must_run_alone(spec.name):
            self._batch_sizes.note_run_alone(spec.name)
        self._registry.give(worker, spec, claims, together=worker.shares(spec) and not runs_alone)
        self._claiming.assign(claims)
        if (cluster := context.store.cluster) and worker.journal:
            is_exclusive = options.concurrency or any(
                claim.key or claim.occurrence or claim.limit_gate for claim in claims
            )
            worker.journal.note_lease(cluster.lease.stop_at, worker.last_seq if is_exclusive else 0)
        look_at = context.now.mono + min(BATCH_TIMEOUT_S, options.timeout or BATCH_TIMEOUT_S)
        (context.deadlines.set_by if unsettled else context.deadlines.set)(worker, look_at)
        limits = (options.timeout or math.inf, options.kill_after)
        dispatch = Dispatch(
            spec.name,
            spec.work,
            self._assignments(claims, spec, options.retries),
            unsettled,
            worker.together,
            *limits,
        )
        dispatch.unless_recycling = not context.imports_fail(options.pool)
        context.staged.append(Send(worker.id, dispatch))

    def _assignments(self, claims: list[Claim], spec: JobSpec, retries: int) -> list[Assignment]:
        has_secrets = bool(spec.secret)
        context = self._context
        wall = self._context.now.wall
        runs = []
        for claim in claims:
            run = Assignment(claim.seq, claim.id, claim.attempt, claim.due, claim.payload, 0.0, claim.key)
            if claim.failures < retries:
                run.has_retries_left = True
            if claim.options != "{}":
                run.options = claim.options
            if claim.steps:
                run.has_steps = True
            if has_secrets:
                run.secret = spec.secret_places(claim.payload)
            # A retry falls due later, but the job is told the time at which its occurrence was due.
            if claim.occurrence and (claim.attempt > 1 or claim.resumes):
                run.due = context.store.jobs.state(claim.job).occurrences[0].due
            # It is further ahead than the lead only if the clock was set back after it fell due.
            if claim.due > wall:
                run.start_at = context.now.mono + min(claim.due - wall, context.lead_s)
            if claim.charges:
                run.start_at, run.start_by = max(run.start_at, claim.start_at), claim.start_by
            if claim.expires:
                run.start_by = min(run.start_by, context.now.mono + claim.expires - wall)
            runs.append(run)
            self._bytes_given += claim.payload_size
            claim.payload = b""
        return runs
