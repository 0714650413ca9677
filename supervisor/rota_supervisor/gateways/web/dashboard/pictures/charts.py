"""The overview's charts of throughput and lateness."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rota_protocol.messages.history import Chart
from rota_protocol.messages.stats import Period

# Maxima for the lateness axis. The scale is a square root, so the label halfway up is a quarter of these.
_SECONDS_TOPS = (0.004, 0.02, 0.1, 0.2, 0.4, 1, 2, 4, 10, 20, 40, 120, 240, 1200, 3600, 14400)


@dataclass
class Column:
    period: Period
    left: float

    @property
    def attempts(self) -> int:
        return self.period.succeeded + self.period.unsuccessful

    @property
    def outcomes(self) -> dict[str, int]:
        period = self.period
        retried = period.unsuccessful - period.failed - period.cancelled
        return {
            "succeeded": period.succeeded,
            "cancelled": period.cancelled,
            "retried": retried,
            "failed": period.failed,
        }

    @property
    def state_to_list(self) -> str | None:
        """A list of all states would bury these among the runs that only fell due at that time."""
        return next((state for state in ("failed", "succeeded", "cancelled") if self.outcomes[state]), None)

    @property
    def lateness_mean_s(self) -> float:
        return self.period.lateness_sum_s / self.attempts if self.attempts else 0.0

    @property
    def lateness_max_s(self) -> float:
        return self.period.lateness_max_s


class Charts:
    """The last column is the one that is still filling."""

    def __init__(self, chart: Chart) -> None:
        periods = chart.periods
        self.step_s = chart.step_s
        self.length_s = length_s = chart.step_s * len(periods)
        self.width = 100 / len(periods)
        self.columns = [Column(period, index * self.width) for index, period in enumerate(periods)]
        self.total = Column(_sum(periods), 0)
        self.ticks = [chart.start, chart.start + length_s / 2, chart.start + length_s]
        edges = [
            [100 * min(max(at - chart.start, 0), length_s) / length_s for at in gap] for gap in chart.gaps
        ]
        # Each as its left edge and its width.
        self.gaps = [(round(left, 2), round(right - left, 2)) for left, right in edges if right > left]
        self.top_attempts = _round_count(max(column.attempts for column in self.columns))
        latest_s = self.total.lateness_max_s
        self.top_lateness_s = next(
            (top for top in _SECONDS_TOPS if top >= latest_s), 86400 * math.ceil(latest_s / 86400)
        )

    def stack(self, column: Column) -> list[tuple[str, float, float]]:
        """Each outcome with its top and height. One failure among thousands is still tall enough to see."""
        parts, top = [], 100.0
        for outcome, count in column.outcomes.items():
            if count:
                height = max(100 * count / self.top_attempts, 1.2)
                top -= height
                parts.append((outcome, round(top, 2), round(height, 2)))
        return parts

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


def _sum(periods: list[Period]) -> Period:
    added = ("succeeded", "unsuccessful", "failed", "cancelled", "lateness_sum_s")
    return Period(
        start=periods[0].start,
        lateness_max_s=max(period.lateness_max_s for period in periods),
        **{name: sum(getattr(period, name) for period in periods) for name in added},
    )


def _round_count(count: int) -> int:
    """A round maximum for an axis: at least `count`, and even, so that the label halfway up is a whole number."""
    power = 10 ** (len(str(count)) - 1)
    tops = (tenths * power // 10 for tenths in (12, 16, 20, 30, 40, 60, 80, 100))
    return int(next(top for top in tops if top >= count and top % 2 == 0))
