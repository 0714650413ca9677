"""The heap that says when the scheduler must wake."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Hashable


class Deadlines:
    """Named deadlines on the monotonic clock. Setting a name again moves it."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._at: dict[Hashable, float] = {}
        self._order = itertools.count()

    def set(self, name: Hashable, at: float) -> None:
        self._at[name] = at
        heapq.heappush(self._heap, (at, next(self._order), name))

    def set_by(self, name: Hashable, at: float) -> None:
        """As `set`, but never to a later time."""
        if at < self._at.get(name, math.inf):
            self.set(name, at)

    def cancel(self, name: Hashable) -> None:
        self._at.pop(name, None)

    def earliest(self) -> float:
        heap = self._heap
        while heap and self._at.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else math.inf

    def pop_due(self, now: float) -> list[Hashable]:
        due = []
        while self.earliest() <= now:
            name = heapq.heappop(self._heap)[2]
            del self._at[name]
            due.append(name)
        return due
