"""Answering requests about runs."""

from __future__ import annotations

import functools

from rota_protocol.errors import NotFound, Refused
from rota_protocol.journal.output import read_spool
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, WAITING, Attempt, RunInfo, State
from rota_supervisor.config.specs import DELAY_PREFIX
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.reports import run_info
from rota_supervisor.core.requests import submit
from rota_supervisor.core.requests.deadlocks import Deadlocks
from rota_supervisor.core.requests.waiters import Wait
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.workers.journal_reader import JournalReader
from rota_supervisor.core.workers.registry import Registry, Worker
from rota_supervisor.store.records import Hint, Hold, RunRow

_PAGE_BYTES = 4 * 2**20
_EVERY_RUN = 2**31 - 1


def find_run(context: Context, run_id: int, **how: bool) -> RunRow:
    run = context.store.history.run(run_id, **how)
    if run is None:
        hint = "finished runs are kept only as long as `keep` and `keep_size` allow"
        if context.store.cluster:
            hint += ", and one submitted in a transaction appears at its commit"
        raise NotFound(f"there is no run {run_id}; {hint}")
    return run


class RunRequests:
    def __init__(
        self,
        context: Context,
        registry: Registry,
        journals: JournalReader,
        completion: Completion,
        deadlocks: Deadlocks,
        recurrence: Recurrence,
    ) -> None:
        self._context, self._registry, self._journals = context, registry, journals
        self._completion, self._deadlocks, self._recurrence = completion, deadlocks, recurrence

    def get(self, request: requests.GetRun) -> RunInfo:
        return self._info(find_run(self._context, request.id))

    def page(self, request: requests.ListRuns) -> list[RunInfo]:
        history, infos, size = self._context.store.history, [], 0
        for run_id in history.runs(request.state, request.job, request.key, request.before, request.limit):
            if size < _PAGE_BYTES and (run := history.run(run_id, brief=request.brief)):
                infos.append(self._info(run))
                size += sum(len(value or b"") for value in (run.payload, run.result, run.error))
        return infos

    def wait(self, request: requests.WaitRun) -> RunInfo | Wait:
        run = find_run(self._context, request.id, brief=True)
        if run.state in FINAL:
            return self._info(find_run(self._context, request.id))
        if calling := self._registry.claim_of(request.caller):
            worker, caller = calling
            if obstacle := self._deadlocks.obstacle(caller, run):
                raise Refused(f"cannot wait for run {run.id} of {run.job}: {obstacle}")
            if worker.has_queue and not worker.together:  # the awaited run may be next in this very batch
                worker.recall_at = self._context.now.mono
                self._context.deadlines.set(worker, worker.recall_at)
        return Wait(run.id, f"run {run.id} of {run.job} has not ended yet")

    def output(self, request: requests.GetOutput) -> requests.OutputPart:
        run = find_run(self._context, request.id, brief=True)
        output = self._context.store.history.output(run.id)
        if (worker := self._worker_of(run)) and run.seq:
            output = output.then(read_spool(self._context.home.spool(worker.id, run.seq)))
        return requests.OutputPart(output.since(request.offset), output.total, run.state in FINAL)

    def attempts(self, request: requests.GetAttempts) -> list[Attempt]:
        run = find_run(self._context, request.id, brief=True)
        return [run_info.attempt(row) for row in self._context.store.history.attempts(run.id)]

    def cancel(self, request: requests.Cancel) -> bool:
        if (request.id is None) == (request.unique is None):
            raise Refused("give either a run's id or its unique name")
        if request.id is not None:
            return self._cancel(request.id)
        twins = self.unstarted(request.unique or "")
        for twin in twins:
            self._completion.withdraw(twin)
        return bool(twins)

    def unstarted(self, unique: str) -> list[RunRow]:
        """The runs that the name stands for. Claimed is not started, so one in a worker's queue is taken back."""
        queue = self._context.store.queue
        named = queue.named(unique)
        if claimed := [run for run in named if run.state is State.RUNNING]:
            for run in claimed:
                self._recalled(run.id)
            named = queue.named(unique)
        return [run for run in named if run.state is not State.RUNNING]

    def _cancel(self, run_id: int) -> bool:
        run = self._recalled(run_id)
        if run.state in WAITING:
            self._completion.withdraw(run)
        elif run.state is State.RUNNING:
            self._ask_cancel([run.id])
        return run.state not in FINAL

    def cancel_job(self, request: requests.CancelJob) -> list[int]:
        """All in this one turn, so none of its runs can start meanwhile."""
        job, history = request.job, self._context.store.history
        if job.startswith(DELAY_PREFIX):
            raise Refused(f"{job} is Rota's own; disable the job whose delay it computes")
        for worker in self._registry.workers.values():
            if any(claim.job == job for claim in worker.claims.values()):
                self._recall(worker)
        withdrawn = self._completion.withdraw_job(job)
        running = history.runs(State.RUNNING, job, None, None, _EVERY_RUN)
        stopping = self._ask_cancel(running) if running else []
        if len(stopping) < len(running):  # another node has just ended those attempts, and may try them again
            withdrawn += self._completion.withdraw_job(job)
        return sorted(withdrawn + stopping, reverse=True)

    def _ask_cancel(self, run_ids: list[int]) -> list[int]:
        """Returns those that are still running."""
        running = self._context.store.queue.ask_cancel(run_ids)
        elsewhere = set(running)
        for worker in self._registry.workers.values():
            for claim in worker.claims.values():
                if claim.id in elsewhere and not claim.cancelling:
                    claim.cancelling = True
                    self._context.after_rollback.append(
                        functools.partial(setattr, claim, "cancelling", False)
                    )
                elsewhere.discard(claim.id)
        if elsewhere:
            self._context.tell_others(Hint.CANCEL)
        return running

    def retry(self, request: requests.RetryRun) -> None:
        run = find_run(self._context, request.id, brief=True, lock=True)
        in_backoff = run.state is State.SCHEDULED and run.attempts
        if run.state not in (State.FAILED, State.CANCELLED) and not in_backoff:
            raise Refused(f"run {run.id} is {run.state}; only a failed or cancelled run can be retried")
        if run.occurrence and not in_backoff:
            self._recurrence.retry(run)
        else:
            self._context.store.queue.requeue(run, self._context.now.wall)

    def reschedule(self, request: requests.Reschedule) -> None:
        due = submit.due_time(self._context.now.wall, request.delay, request.at)
        run = self._recalled(request.id)
        if run.state not in WAITING:
            raise Refused(f"run {run.id} is {run.state}; only a waiting run can be rescheduled")
        if run.hold == Hold.EARLIER_OCCURRENCE:
            raise Refused(
                f"run {run.id} waits its turn behind an earlier occurrence, and has no time to move"
            )
        self._context.store.queue.requeue(run, due)

    def _recalled(self, run_id: int) -> RunRow:
        """The run, locked. If a worker had it and has not started it, it is taken back first."""
        run = find_run(self._context, run_id, brief=True, lock=True)
        worker = self._worker_of(run)
        if worker is None:
            return run
        self._recall(worker)
        if run.seq in worker.claims and worker.has_queue:
            raise NotYet("its worker is not responding")
        return find_run(self._context, run_id, brief=True, lock=True)

    def _recall(self, worker: Worker) -> None:
        self._registry.to_check[worker] = None
        self._completion.record(self._journals.collect(worker, recall=True))

    def _worker_of(self, run: RunRow) -> Worker | None:
        worker = self._registry.workers.get(run.worker or "") if run.state is State.RUNNING else None
        return worker if worker and run.seq in worker.claims else None

    def _info(self, run: RunRow) -> RunInfo:
        worker = self._worker_of(run)
        executing = worker.journal.executing().get(run.seq or 0) if worker and worker.journal else None
        return run_info.run_info(run, executing.progress if executing else None)
