"""Figures about the attempts that this scheduler has seen, for metrics and charts. They are kept in memory only."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque

from rota_protocol.messages.model import State
from rota_protocol.messages.stats import BOUNDS_S, PERIOD_S, Histogram, Period
from rota_supervisor.core.runs.transitions import Settlement

_PERIODS_KEPT = 360


class Metrics:
    def __init__(self) -> None:
        self.lateness = Histogram()
        self.durations: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.periods: deque[Period] = deque(maxlen=_PERIODS_KEPT)

    def add(self, job: str, settlements: list[Settlement], now: float) -> None:
        started = [
            (settlement.started, settlement) for settlement in settlements if settlement.started is not None
        ]
        if not started:
            return
        lateness = sorted([at - settlement.claim.due for at, settlement in started])
        _observe(self.lateness, lateness)
        _observe(self.durations[job], sorted([settlement.ended - at for at, settlement in started]))
        start = now - now % PERIOD_S
        if not self.periods or self.periods[-1].start != start:
            self.periods.append(Period(start))
        period = self.periods[-1]
        succeeded = [settlement.state for settlement in settlements].count(State.SUCCEEDED)
        period.succeeded += succeeded
        if succeeded < len(started):
            period.unsuccessful += sum(one.awaits is None for _, one in started) - succeeded
        period.lateness_sum_s += sum(lateness)
        period.lateness_max_s = max(period.lateness_max_s, lateness[-1])


def _observe(histogram: Histogram, rising: list[float]) -> None:
    """One search for each bucket that has any, so a large batch costs little more than a single run."""
    histogram.sum_s += sum(rising)
    done = 0
    while done < len(rising):
        bucket = bisect_left(BOUNDS_S, rising[done])
        upto = bisect_right(rising, BOUNDS_S[bucket], done)
        histogram.counts[bucket] += upto - done
        done = upto
