"""When the scheduler must wake."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable
from enum import Enum, auto


class Deadline(Enum):
    """The node's own deadlines. A worker's and a waiter's are set under the worker or waiter itself."""

    # Work was left for another turn.
    NEXT_TURN = auto()
    MEASURE_DEMAND = auto()
    PRUNE = auto()
    CHECK_STARTED_KEYS = auto()


class Deadlines:
    """A heap of times on the monotonic clock, each under a name. Setting a name again moves it."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._at: dict[Hashable, float] = {}
        self._order = itertools.count()

    def set(self, name: Hashable, at: float) -> None:
        self._at[name] = at
        heapq.heappush(self._heap, (at, next(self._order), name))

    def set_by(self, name: Hashable, at: float) -> None:
        """As `set`, but never to a later time."""
        if (before := self._at.get(name)) is None or at < before:
            self.set(name, at)

    def cancel(self, name: Hashable) -> None:
        self._at.pop(name, None)

    def earliest(self) -> float | None:
        heap = self._heap
        while heap and self._at.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def pop_due(self, now: float) -> list[Hashable]:
        due = []
        while (earliest := self.earliest()) is not None and earliest <= now:
            name = heapq.heappop(self._heap)[2]
            del self._at[name]
            due.append(name)
        return due


class NextDue:
    """When, on the wall clock, the store must next be asked for what is due. None while it has nothing."""

    def __init__(self) -> None:
        self.at: float | None = None

    def set_by(self, at: float | None) -> None:
        if at is not None and (self.at is None or at < self.at):
            self.at = at

    def is_reached(self, now: float) -> bool:
        return self.at is not None and self.at <= now
