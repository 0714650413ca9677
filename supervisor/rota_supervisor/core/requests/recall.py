"""Locking runs that a request is about to change. One that a worker has and has not started is taken back first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from rota_protocol.errors import NotFound
from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.workers.journal_reader import JournalReader
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import RunRow

T = TypeVar("T")


class Recall:
    def __init__(
        self, context: Context, registry: Registry, journals: JournalReader, completion: Completion
    ) -> None:
        self._context = context
        self._registry = registry
        self._journals = journals
        self._completion = completion

    def by_id(self, ids: Collection[int]) -> Later[dict[int, RunRow | NotFound | NotYet]]:
        read = functools.partial(self._context.store.history.runs, ids, lock=True)

        def take_back(runs: dict[int, RunRow]) -> dict[int, RunRow | NotFound | NotYet]:
            if self._from_their_workers(runs.values()):
                runs = read().get()
            return {
                run_id: self._unresponsive([run]) or run
                if (run := runs.get(run_id))
                else lookup.no_such_run(self._context, run_id)
                for run_id in ids
            }

        return self._up_to_date(read).then(take_back)

    def unstarted(self, names: Collection[str]) -> Later[dict[str, list[RunRow] | NotYet]]:
        """The runs that each `unique` name stands for."""
        read = functools.partial(self._context.store.queue.named, names)

        def take_back(named: dict[str, list[RunRow]]) -> dict[str, list[RunRow] | NotYet]:
            if self._from_their_workers(run for runs in named.values() for run in runs):
                named = read().get()
            return {
                name: self._unresponsive(named[name])
                or [run for run in named[name] if run.state is not State.RUNNING]
                if name in named
                else NotYet(f"an open transaction is submitting under the name {name!r}")
                for name in names
            }

        return self._up_to_date(read).then(take_back)

    def _from_workers(self, workers: Iterable[Worker]) -> None:
        settlements = []
        for worker in workers:
            self._registry.check(worker)
            settlements += self._journals.collect(worker, recall=True)
        self._completion.settle(settlements)

    def _up_to_date(self, read: Callable[[], Later[T]]) -> Later[T]:
        """Reads again if the turn changes any run between the asking and the use of the answer."""
        summary = self._context.store.summary
        changes = summary.changes
        return read().then(lambda found: found if summary.changes == changes else read().get())

    def _from_their_workers(self, runs: Iterable[RunRow]) -> bool:
        """Whether any had a worker here, so that all must be read again."""
        workers = dict.fromkeys(filter(None, map(self._registry.worker_of, runs)))
        self._from_workers(workers)
        return bool(workers)

    def _unresponsive(self, runs: Iterable[RunRow]) -> NotYet | None:
        """A worker that is frozen inside its journal's lock cannot give anything back."""
        is_in_doubt = any(worker and worker.has_queue for worker in map(self._registry.worker_of, runs))
        return NotYet("its worker is not responding") if is_in_doubt else None
