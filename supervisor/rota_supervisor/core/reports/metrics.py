"""Figures about the attempts that this scheduler has seen, for metrics and charts. Only the charts' are stored."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict

from rota_protocol.messages.model import State
from rota_protocol.messages.stats import BOUNDS_S, Histogram, Period
from rota_supervisor.core.reports.charts import Charts
from rota_supervisor.core.runs.transitions import Settlement


class Metrics:
    def __init__(self) -> None:
        self.lateness = Histogram()
        self.durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.charts: Charts | None = None

    def add(self, job: str, settlements: list[Settlement], now: float) -> None:
        started = [
            (settlement.started, settlement) for settlement in settlements if settlement.started is not None
        ]
        if not started:
            return
        lateness = sorted([at - settlement.claim.due for at, settlement in started])
        durations = sorted([settlement.ended - at for at, settlement in started])
        succeeded = [settlement.state for settlement in settlements].count(State.SUCCEEDED)
        period = Period(now, succeeded, 0, sum(lateness), lateness[-1], 0, 0, sum(durations))
        _observe(self.lateness, lateness, period.lateness_sum_s)
        _observe(self.durations[job], durations, period.duration_sum_s)
        causes = []
        if succeeded < len(started):
            states = [one.state for _, one in started if one.awaits is None]
            period.unsuccessful = len(states) - succeeded
            period.failed, period.cancelled = states.count(State.FAILED), states.count(State.CANCELLED)
            causes = [one.cause for one in settlements if one.cause is not None]
        if self.charts:
            self.charts.add_attempts(job, period, causes)


def _observe(histogram: Histogram, rising: list[float], sum_s: float) -> None:
    """One search for each bucket that has any, so a large batch costs little more than a single run."""
    histogram.sum_s += sum_s
    done = 0
    while done < len(rising):
        bucket = bisect_left(BOUNDS_S, rising[done])
        upto = bisect_right(rising, BOUNDS_S[bucket], done)
        histogram.counts[bucket] += upto - done
        done = upto
