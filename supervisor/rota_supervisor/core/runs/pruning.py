"""Keeping history within `keep`, `keep_size` and the room on the disk, a small step at a time."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable

from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import Deadline
from rota_supervisor.store.interface import Room
from rota_supervisor.store.run_records import HistoryEntry

_FAILURES_KEPT_LONGER = 4
_ROWS_PER_STEP = 1000
_BYTES_PER_STEP = 16 * 2**20
# What is made free beyond the need of the moment, and what history is never cut below for want of room.
_SLACK_BYTES = 2**20
# Others write to the disk too, so it is measured again after this much.
_MEASURE_EVERY_BYTES = 4 * 2**20
_REMEMBER_SHORTAGE_S = 3600.0
_TIGHT_BYTES = 32 * 2**20
SHORTAGE = "the disk is nearly full, so history is pruned before `keep` and `keep_size` are reached"


class Pruning:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._spare_bytes = 0
        self._is_pruning = False
        self._room: Room | None = None
        self._short_until: float | None = None
        # The rest of the upkeep of history. Each is told whether the disk has room for more of it.
        self.other_upkeep: list[Callable[[bool], None]] = []

    @property
    def is_short_of_room(self) -> bool:
        return self._short_until is not None and self._context.now.mono < self._short_until

    @property
    def is_disk_tight(self) -> bool:
        """Whether the next commit may find no room."""
        room = self._room
        return room is not None and (room.for_one_commit < _TIGHT_BYTES or bool(self._context.store.refusal))

    def prune(self) -> None:
        """Unless it was pruning the last time too, it first only looks whether there is anything to prune."""
        context, history = self._context, self._context.store.history
        self._measure(0)
        for keep_up in self.other_upkeep:
            keep_up(not self.is_disk_tight)
        # The children of pruned runs go first, as they still count in the size.
        if context.store.summary.has_cascades and context.is_loaded:
            context.deadlines.set(Deadline.PRUNE, context.now.mono)
            return
        rows = _ROWS_PER_STEP if self._is_pruning else 1
        oldest = [history.oldest(failed, rows) for failed in (False, True)]

        def step(size: int) -> None:
            to_delete, has_more = self._choose(
                [kind.get() for kind in oldest], size - context.config.keep_size
            )
            if to_delete and self._is_pruning:
                history.delete(to_delete)
            if has_more or (to_delete and not self._is_pruning):
                context.deadlines.set(Deadline.PRUNE, context.now.mono)
            self._is_pruning = bool(to_delete)

        context.when_read(history.size(), step)

    def make_room(self, size: int, unwritten: int = 0) -> bool:
        """Before that many bytes are stored. The oldest history gives way to them. Returns whether they fit.

        `unwritten` are bytes for which room has been made, and which the store has not been given yet.
        """
        room = None
        if size > self._spare_bytes:
            size += unwritten
            room = self._measure(size)
        self._spare_bytes -= size
        return room is None or size <= min(room.for_runs, room.for_one_commit)

    def _measure(self, size: int) -> Room | None:
        context, history = self._context, self._context.store.history
        while (room := context.store.room()) and (lacking := size + _SLACK_BYTES - room.for_history) > 0:
            excess = min(lacking, history.size().get() - _SLACK_BYTES)
            if excess <= 0:
                break
            oldest = [history.oldest(failed, _ROWS_PER_STEP).get() for failed in (False, True)]
            if not (to_delete := self._choose(oldest, excess)[0]):
                break
            history.delete(to_delete)
            if not self.is_short_of_room:
                context.report(logging.WARNING, "%s", SHORTAGE)
            self._short_until = context.now.mono + _REMEMBER_SHORTAGE_S
        self._room = room
        self._spare_bytes = min(*room, _MEASURE_EVERY_BYTES) if room else 2**62
        return room

    def _has_children(self, run: HistoryEntry) -> bool:
        return bool(self._context.store.workflows.children(run.id, True, 0, 2**63 - 1, 1))

    def _choose(self, kinds: list[list[HistoryEntry]], excess: int) -> tuple[list[HistoryEntry], bool]:
        """The runs to delete, and whether it stopped only because a step is small."""
        keep_s = self._context.config.keep
        now = self._context.now.wall

        def age_s(run: HistoryEntry) -> float:
            return (now - run.ended) / (_FAILURES_KEPT_LONGER if run.state is State.FAILED else 1)

        to_delete: list[HistoryEntry] = []
        freed = 0
        for run in heapq.merge(*kinds, key=age_s, reverse=True):
            if freed >= excess and age_s(run) <= keep_s:
                break
            to_delete.append(run)
            freed += run.size
            if run.steps and age_s(run) <= keep_s and self._has_children(run):
                return to_delete, True  # how much its tree frees shows only once that is gone
            if len(to_delete) == _ROWS_PER_STEP or freed >= _BYTES_PER_STEP:
                break
        return to_delete, len(to_delete) == _ROWS_PER_STEP or freed >= _BYTES_PER_STEP
