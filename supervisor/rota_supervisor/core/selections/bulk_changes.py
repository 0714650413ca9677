"""Retrying or cancelling all the runs that match a filter.

The request takes the first step. What needs more is stored, and each later step is committed together with its
cursor. A cancel goes from the newest run down, so that it does not let in the next run of a key only to kill it. A
retry goes from the oldest up, so that a key's runs keep their order.

In a cluster the lock on the record makes the steps safe. One node takes them all, so that none waits for that lock,
and another takes its place if it stops.
"""

from __future__ import annotations

import logging

import msgspec

from rota_protocol.errors import NotFound, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.selections import Changed
from rota_protocol.values.text import counted
from rota_supervisor.core.context import Context
from rota_supervisor.core.requests.change_runs import RunChanges
from rota_supervisor.core.requests.waiters import Wait, Waiters
from rota_supervisor.core.selections.search import Search
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.job_records import BulkChange, BulkChangeList, JobState

MAX_UNDER_WAY = 32
CHANGED_PER_STEP = 400
_RESULTS_KEPT = 500
_TAKE_OVER_AFTER_S = 2.0
# It is stored as the state of a job of this reserved name.
_RECORD = "rota.selections"


class BulkChanges:
    def __init__(self, context: Context, search: Search, changes: RunChanges, waiters: Waiters) -> None:
        self._context = context
        self._search = search
        self._changes = changes
        self._waiters = waiters
        self._node = context.store.cluster.name if context.store.cluster else ""
        self._takes_steps = False

    def start(self, request: requests.ChangeRuns) -> Changed:
        change = BulkChange(request.action, self._search.admit(request.where, request.action))
        if len(self._read().under_way) >= MAX_UNDER_WAY:
            raise Refused(
                f"{MAX_UNDER_WAY} retries or cancels of many runs are under way already, which is the limit"
            )
        if self._step(change):
            return Changed(count=change.count, skipped=change.skipped, done=True)
        state, record = self._lock()
        if len(record.under_way) >= MAX_UNDER_WAY:
            raise Conflict("another node has just begun a selection")
        if not record.under_way:
            record.node, record.stepped_at = self._node, self._context.now.wall
        change.number = record.last_number = record.last_number + 1
        record.under_way.append(change)
        self._context.store.jobs.save_state(_RECORD, state)
        self._follow(record)
        return Changed(count=change.count, skipped=change.skipped, done=False, selection=change.number)

    def wait(self, request: requests.WaitSelection) -> Changed | Wait:
        number, record = request.selection, self._read()
        if number in record.results:
            return _result(record, number)
        if not (change := next((one for one in record.under_way if one.number == number), None)):
            raise NotFound(
                f"there is no selection {number}; the results of the last {_RESULTS_KEPT} are kept"
            )
        # A job that waits here waits for no run, so it is in no deadlock and needs no further worker.
        request.caller = None
        return Wait(_topic(number), f"selection {number} has taken {counted(change.count, 'run')} so far")

    def look(self) -> None:
        """Reads the record anew: at a start, after a turn that failed, and when another node may have changed it."""
        context = self._context
        context.when_read(context.store.jobs.load([_RECORD]), lambda _: self._follow(self._read()))

    def follow_hints(self, hints: set[Hint]) -> None:
        if Hint.POLL in hints or Hint.SELECTED in hints:
            self.look()

    def advance(self) -> None:
        """One step of one of those that are under way. They take turns."""
        context = self._context
        if not (self._takes_steps and context.is_loaded):
            return
        context.finish_reads()
        state, record = self._lock()
        if self._is_ours(record):
            record.node, record.stepped_at = self._node, context.now.wall
            change = record.under_way.pop(0)
            if self._step(change):
                record.results[change.number] = change.count, change.skipped
                if len(record.results) > _RESULTS_KEPT:
                    del record.results[next(iter(record.results))]
                context.tell_others(Hint.SELECTED)
            else:
                record.under_way.append(change)
            context.store.jobs.save_state(_RECORD, state)
        self._follow(record)

    def _step(self, change: BulkChange) -> bool:
        """Returns whether it was the last."""
        is_retry = change.action == "retry"
        limit = CHANGED_PER_STEP if change.is_dense else None
        ids, last = self._search.step(change.where, change.action, change.after if is_retry else None, limit)
        change.is_dense = len(ids) >= CHANGED_PER_STEP / 2
        if len(ids) > CHANGED_PER_STEP:
            ids = ids[:CHANGED_PER_STEP]
            last = ids[-1]
        self._search.note_work(len(ids) / CHANGED_PER_STEP)
        if ids and is_retry:
            retried, skipped = self._changes.retry_all(ids, change.where.states_for("retry"))
            change.count += retried
            change.skipped += skipped
        elif ids:
            change.count += self._changes.cancel_all(ids)
        if last is None:
            self._log(change)
        elif is_retry:
            change.after = last
        else:
            change.where = msgspec.structs.replace(change.where, before=last)
        return last is None

    def _log(self, change: BulkChange) -> None:
        if change.count:
            done = "retried" if change.action == "retry" else "cancelled"
            self._context.report(logging.INFO, "%s %s by a filter", done, counted(change.count, "run"))
        if change.skipped:
            message = "did not retry %s: too many occurrences are waiting their turn"
            self._context.report(logging.WARNING, message, counted(change.skipped, "run"))

    def _follow(self, record: BulkChangeList) -> None:
        self._takes_steps = self._is_ours(record)
        if self._takes_steps:
            self._context.turn_again()
        for number in record.results if self._waiters.by_topic else ():
            if _topic(number) in self._waiters.by_topic:
                self._waiters.answer(_topic(number), requests.encode(_result(record, number)))

    def _is_ours(self, record: BulkChangeList) -> bool:
        is_abandoned = abs(self._context.now.wall - record.stepped_at) > _TAKE_OVER_AFTER_S
        return bool(record.under_way) and (record.node == self._node or is_abandoned)

    def _read(self) -> BulkChangeList:
        return self._context.store.jobs.state(_RECORD).bulk_changes or BulkChangeList()

    def _lock(self) -> tuple[JobState, BulkChangeList]:
        state = self._context.store.jobs.state(_RECORD, lock=True)
        state.bulk_changes = state.bulk_changes or BulkChangeList()
        return state, state.bulk_changes


def _topic(number: int) -> str:
    return f"selection {number}"


def _result(record: BulkChangeList, number: int) -> Changed:
    count, skipped = record.results[number]
    return Changed(count=count, skipped=skipped, done=True, selection=number)
