"""A stretch of time across a picture."""

from __future__ import annotations

_TICKS = 4


class TimeAxis:
    def __init__(self, start: float, end: float) -> None:
        self.start = start
        self.length_s = max(end - start, 0.001)
        self.ticks = [start + self.length_s * index / _TICKS for index in range(_TICKS + 1)]

    def place(self, started: float, ended: float) -> tuple[float, float]:
        """The left edge and the width of what lies on the axis."""
        left, right = (
            min(100.0, max(0.0, 100 * (at - self.start) / self.length_s)) for at in (started, ended)
        )
        return round(left, 2), round(max(0.0, right - left), 2)
