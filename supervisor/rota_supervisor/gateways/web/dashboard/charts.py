"""The overview's charts as geometry. Positions are percentages from the top left, so they fit any screen."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rota_protocol.messages.stats import PERIOD_S, Period, Stats

_MAX_COLUMNS = 60
# Maxima for the lateness axis. The scale is a square root, so the label halfway up is a quarter of these.
_SECONDS_TOPS = (0.004, 0.02, 0.1, 0.2, 0.4, 1, 2, 4, 10, 20, 40, 120, 240, 1200, 3600, 14400)


@dataclass
class Column:
    start: float
    left: float
    succeeded: int = 0
    unsuccessful: int = 0
    lateness_sum_s: float = 0.0
    lateness_max_s: float = 0.0

    @property
    def attempts(self) -> int:
        return self.succeeded + self.unsuccessful

    @property
    def lateness_mean_s(self) -> float:
        return self.lateness_sum_s / self.attempts if self.attempts else 0.0

    def add(self, period: Period) -> None:
        self.succeeded += period.succeeded
        self.unsuccessful += period.unsuccessful
        self.lateness_sum_s += period.lateness_sum_s
        self.lateness_max_s = max(self.lateness_max_s, period.lateness_max_s)


class Charts:
    """The last column is the one that is still filling."""

    def __init__(self, stats: Stats, window_s: int) -> None:
        self.step_s = step_s = PERIOD_S * math.ceil(window_s / PERIOD_S / _MAX_COLUMNS)
        count = window_s // step_s
        self.width = 100 / count
        first = stats.now - stats.now % step_s - (count - 1) * step_s
        self.columns = [Column(first + index * step_s, index * self.width) for index in range(count)]
        self.total = Column(first, 0)
        for period in stats.periods:
            if 0 <= (index := int((period.start - first) // step_s)) < count:
                self.columns[index].add(period)
                self.total.add(period)
        self.ticks = [first, first + window_s / 2, first + window_s]
        self.top_attempts = _round_count(max(column.attempts for column in self.columns))
        latest_s = self.total.lateness_max_s
        self.top_lateness_s = next(
            (top for top in _SECONDS_TOPS if top >= latest_s), 86400 * math.ceil(latest_s / 86400)
        )

    def lines(self, figure: str) -> list[list[tuple[float, float]]]:
        """One for each stretch of columns in which something ran: where nothing did, nothing is known.

        The scale is a square root, or one late run would flatten all the others.
        """
        lines: list[list[tuple[float, float]]] = [[]]
        for column in self.columns:
            if column.attempts:
                y = 100 - 100 * math.sqrt(max(0, getattr(column, figure)) / self.top_lateness_s)
                lines[-1].append((round(column.left + self.width / 2, 2), round(y, 2)))
            else:
                lines.append([])
        return [line for line in lines if line]


def _round_count(count: int) -> int:
    """A round maximum for an axis: at least `count`, and even, so that the label halfway up is a whole number."""
    power = 10 ** (len(str(count)) - 1)
    tops = (tenths * power // 10 for tenths in (12, 16, 20, 30, 40, 60, 80, 100))
    return int(next(top for top in tops if top >= count and top % 2 == 0))
