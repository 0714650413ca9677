"""Laying runs out in time, one lane for each worker or key."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from rota_protocol.messages.model import NodeInfo, RunInfo, State
from rota_protocol.messages.stats import Span

By = Literal["worker", "key"]

MAX_LANES = 60
_MAX_ROWS = 8
_TICKS = 4


@dataclass
class Bar:
    span: Span
    took_s: float
    left: float
    width: float
    row: int


@dataclass
class Lane:
    name: str
    note: str
    bars: list[Bar]
    rows: int


def running_spans(info: NodeInfo, running: list[RunInfo], now: float) -> list[Span]:
    """Our own workers say which run of a batch is executing; of other nodes', only the store tells."""
    ours = {worker.id for worker in info.workers}
    return [
        Span(run.id, run.job, State.RUNNING, run.key, worker.id, now - run.elapsed, now)
        for worker in info.workers
        for run in worker.activity
    ] + [
        Span(run.id, run.job, run.state, run.key, run.worker, run.started.timestamp(), now)
        for run in running
        if run.started and run.worker not in ours
    ]


class Timeline:
    def __init__(self, info: NodeInfo, spans: list[Span], by: By, start: float, end: float) -> None:
        self._start = start
        self._length_s = max(end - start, 0.001)
        self.ticks = [start + self._length_s * index / _TICKS for index in range(_TICKS + 1)]
        workers = {worker.id: worker for worker in info.workers} if by == "worker" else {}
        grouped = defaultdict[str, list[Span]](list, {worker_id: [] for worker_id in workers})
        # A run that ended between the requests for running and for ended runs is in both lists. The later entry wins.
        for span in sorted({span.id: span for span in spans}.values(), key=lambda s: s.ended, reverse=True):
            if span.started is not None and (owner := span.worker if by == "worker" else span.key):
                grouped[owner].append(span)
        self.lanes_left_out = max(0, len(grouped) - MAX_LANES)
        self.lanes = []
        for owner, own in list(grouped.items())[:MAX_LANES]:
            worker = workers.get(owner)
            absent = "gone, or another node's" if by == "worker" else ""
            name, note = (str(worker.pid), worker.pool) if worker else (owner, absent)
            self.lanes.append(self._lane(name, note, own))
        self.lanes.sort(key=lambda lane: (by == "worker" and not lane.name.isdecimal(), lane.note, lane.name))

    def _lane(self, name: str, note: str, spans: list[Span]) -> Lane:
        """Runs that overlap, as those of an async worker do, go in rows of their own."""
        bars = []
        row_ends = [-math.inf]
        for span in sorted(spans, key=lambda span: span.started or 0):
            started = span.started or 0
            row = next((row for row, end in enumerate(row_ends) if end <= started + 0.001), len(row_ends))
            row = min(row, _MAX_ROWS - 1)
            row_ends[row : row + 1] = [span.ended]
            left = self._percent(started)
            bars.append(Bar(span, span.ended - started, left, self._percent(span.ended) - left, row))
        return Lane(name, note, bars, len(row_ends))

    def _percent(self, moment: float) -> float:
        return min(100.0, max(0.0, 100 * (moment - self._start) / self._length_s))
