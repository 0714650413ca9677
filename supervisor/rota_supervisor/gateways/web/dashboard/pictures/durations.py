"""A job's latest runs as bars, whose colour is the outcome and whose height is the duration."""

from __future__ import annotations

import statistics
from collections import Counter

from rota_protocol.messages.stats import Span

MOST_RUNS = 60
_FEWEST_PLACES = 20
_LOWEST_BAR = 4.0


class Durations:
    def __init__(self, spans: list[Span]) -> None:
        """`spans` has the run that ended last first."""
        self.outcomes = Counter(span.state for span in spans)
        lengths = [None if span.started is None else max(0.0, span.ended - span.started) for span in spans]
        known = [length for length in lengths if length is not None]
        self.longest_s = max(known, default=None)
        self.median_s = statistics.median(known) if known else None
        self.width = 100 / max(len(spans), _FEWEST_PLACES)
        # Oldest first, each with its duration, left edge and height.
        self.bars = [
            (span, length, round(index * self.width, 2), self._height(length))
            for index, (span, length) in enumerate(zip(spans[::-1], lengths[::-1], strict=True))
        ]

    def _height(self, length_s: float | None) -> float:
        return round(max(_LOWEST_BAR, 100 * (length_s or 0) / (self.longest_s or 1)), 2)
