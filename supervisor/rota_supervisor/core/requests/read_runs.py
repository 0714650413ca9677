"""Answering requests that read runs, or wait for them."""

from __future__ import annotations

from collections.abc import Iterator

from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, Attempt, RunInfo
from rota_protocol.messages.selections import Found
from rota_supervisor.core.context import Context, NotYet, too_many_large_replies
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.reports import run_info, spans
from rota_supervisor.core.requests.deadlocks import Deadlocks
from rota_supervisor.core.requests.waiters import Wait
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.selections.search import Search
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workflows import reads
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import RunRow

_Answer = RunInfo | Wait | Refused | NotYet

# A page's rows are read this many at a time, because their errors may fill it early.
_ROWS_READ_AT_ONCE = 200


class RunReads:
    def __init__(
        self, context: Context, catalog: Catalog, registry: Registry, deadlocks: Deadlocks, search: Search
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._deadlocks = deadlocks
        self._search = search

    def get(self, same_kind: list[requests.GetRun | requests.WaitRun]) -> Later[Iterator[_Answer]]:
        store, ids = self._context.store, {request.id for request in same_kind}
        endings = store.summary.endings

        def answers(runs: dict[int, RunRow]) -> Iterator[_Answer]:
            # A wait must not begin for a run that this turn has ended since it was read.
            return self._answers(
                same_kind, runs if store.summary.endings == endings else store.history.runs(ids).get()
            )

        return store.history.runs(ids).then(answers)

    def _answers(
        self, same_kind: list[requests.GetRun | requests.WaitRun], runs: dict[int, RunRow]
    ) -> Iterator[_Answer]:
        """Each answer is made only once the last has been counted towards the turn's replies."""
        context = self._context
        for request in same_kind:
            if (run := runs.get(request.id)) is None:
                yield lookup.no_such_run(context, request.id)
            elif isinstance(request, requests.WaitRun) and run.state not in FINAL:
                yield self._wait(request, run)
            else:
                yield too_many_large_replies() if context.has_replied_enough else self._info(run)

    def _wait(self, request: requests.WaitRun, run: RunRow) -> Wait | Refused:
        if calling := self._registry.claim_of(request.caller):
            worker, caller = calling
            if obstacle := self._deadlocks.obstacle(caller, run):
                return Refused(f"cannot wait for run {run.id} of {run.job}: {obstacle}")
            if worker.has_queue and not worker.together:  # the awaited run may be next in this very batch
                self._context.deadlines.set(worker, self._registry.recall_by(worker, self._context.now.mono))
        return Wait(run.id, f"run {run.id} of {run.job} has not ended yet")

    def page(self, request: requests.ListRuns) -> list[RunInfo]:
        history = self._context.store.history
        ids = history.ids(request.state, request.job, request.key, request.before, request.limit)
        return self._page(ids, request.brief)[0]

    def latest_failures(self, request: requests.ListLatestFailures) -> list[RunInfo]:
        latest, _ = spans.latest(self._context, requests.GetSpans(which="failed", limit=request.limit))
        return self._page([span.id for span in latest], brief=True)[0]

    def children(self, request: requests.ListChildren) -> list[RunInfo]:
        return self._page(reads.child_ids(self._context, request), request.brief)[0]

    def find(self, request: requests.FindRuns) -> Found:
        where = self._search.admit(request.where)
        ids, last = self._search.step(where)
        runs, size = self._page(ids[: request.limit], request.brief)
        passed = runs[-1].id if size >= requests.PAGE_BYTES else min(ids[: request.limit], default=None)
        before = passed if ids and passed != ids[-1] else last
        reached = (
            runs[-1].created.timestamp() if runs and runs[-1].id == before else self._search.submitted(before)
        )
        return Found(where=where, before=before, count=len(runs), runs=runs, size=size, reached=reached)

    def _page(self, ids: list[int], brief: bool) -> tuple[list[RunInfo], int]:
        """With the size of their values, which may have ended it early."""
        infos: list[RunInfo] = []
        size = 0
        for start in range(0, len(ids), _ROWS_READ_AT_ONCE):
            runs = self._context.store.history.runs(part := ids[start : start + _ROWS_READ_AT_ONCE]).get()
            for run_id in filter(runs.__contains__, part):
                run = runs[run_id] if brief else lookup.whole(self._context, runs[run_id])
                infos.append(self._info(run, brief))
                size += len(run.error or b"") + (0 if brief else run.payload_size + len(run.result or b""))
                if size >= requests.PAGE_BYTES:
                    return infos, size
        return infos, size

    def attempts(self, request: requests.GetAttempts) -> list[Attempt]:
        run = lookup.existing_run(self._context, request.id)
        return [run_info.attempt(row) for row in self._context.store.history.attempts(run.id)]

    def _info(self, run: RunRow, brief: bool = False) -> RunInfo:
        worker = self._registry.worker_of(run)
        executing = worker.journal.executing().get(run.seq or 0) if worker and worker.journal else None
        progress = executing.progress if executing else None
        row = run if brief else lookup.whole(self._context, run)
        return run_info.run_info(row, self._catalog.known.get(run.job), progress, brief)
