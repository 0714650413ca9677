"""Storing the outcomes of the workers that a turn looks at, so that no one journal can stop or swamp the turn."""

from __future__ import annotations

from collections.abc import Iterable

from rota_supervisor.core.context import log
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.workers.journal_reader import JournalReader
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker


class Outcomes:
    def __init__(self, registry: Registry, journals: JournalReader, completion: Completion) -> None:
        self._registry = registry
        self._journals = journals
        self._completion = completion
        # Those that the turn had no room for.
        self.unread: list[Worker] = []
        self._being_stored: list[Worker] = []
        self._stores_apart = False

    def begin_turn(self) -> None:
        self.unread = []
        self._stores_apart = False

    def begin_transaction(self) -> None:
        self.unread = []
        self._being_stored = []
        self._journals.bytes_read = 0

    def store(self, workers: Iterable[Worker]) -> None:
        settlements = []
        for worker in workers:
            if self._journals.has_read_enough:
                self.unread.append(worker)
                continue
            self._being_stored.append(worker)
            settlements += self._journals.collect(worker)
            if self._stores_apart:
                self._completion.settle(settlements)
                settlements = []
                self._being_stored = []
        self._completion.settle(settlements)
        self._being_stored = []

    def isolate(self) -> bool:
        """For a turn that raised: finds the journal that is to blame, and marks it damaged. False if none is."""
        suspects = [worker for worker in self._being_stored if worker.has_journal]
        if len(self._being_stored) > 1:
            self._stores_apart = True
        elif suspects:
            log.exception("the outcomes of worker %d could not be stored", self._being_stored[0].pid)
            self._registry.distrust_journal(suspects[0])
        self._being_stored = []
        return bool(suspects)
