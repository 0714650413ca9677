"""Laying attempts out in time, one lane for each worker or key."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rota_protocol.messages.history import WorkerName
from rota_protocol.messages.model import NodeInfo, RunInfo, State
from rota_protocol.messages.stats import Span
from rota_supervisor.gateways.web.dashboard.formats import natural_order
from rota_supervisor.gateways.web.dashboard.pictures.time_axis import TimeAxis

By = Literal["worker", "key"]

MAX_LANES = 60
_MAX_ROWS = 8


@dataclass
class Bar:
    span: Span
    took_s: float
    left: float
    width: float
    row: int


@dataclass
class Lane:
    # A worker's id, or a key.
    owner: str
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
    def __init__(
        self, info: NodeInfo, spans: list[Span], names: Mapping[str, WorkerName], by: By, axis: TimeAxis
    ) -> None:
        self.axis = axis
        own_node = next((peer.name for peer in info.nodes if peer.is_self), "")
        self._own_node = own_node
        self._present = {worker.id: WorkerName(worker.pid, worker.pool, own_node) for worker in info.workers}
        self._names = {**names, **self._present}
        grouped = defaultdict[str, list[Span]](list, {one: [] for one in self._present if by == "worker"})
        # A run that ended between the requests for running and for ended runs is in both lists. The later entry wins.
        distinct = {(span.id, span.is_earlier and span.started): span for span in spans}
        for span in sorted(distinct.values(), key=lambda span: span.ended, reverse=True):
            owner = span.worker if by == "worker" else span.key
            if owner and span.started is not None and span.ended >= axis.start:
                grouped[owner].append(span)
        self.lanes_left_out = max(0, len(grouped) - MAX_LANES)
        self.lanes = [
            self._lane(owner, *(self._worker(owner) if by == "worker" else (owner, "")), own)
            for owner, own in list(grouped.items())[:MAX_LANES]
        ]
        self.lanes.sort(key=lambda lane: (lane.note, natural_order(lane.name)))

    def _worker(self, worker_id: str) -> tuple[str, str]:
        if (name := self._names.get(worker_id)) is None:
            return worker_id, "worker"
        if name.node != self._own_node:
            return str(name.pid), f"{name.pool} on {name.node}"
        return str(name.pid), name.pool if worker_id in self._present else f"{name.pool}, has left"

    def _lane(self, owner: str, name: str, note: str, spans: list[Span]) -> Lane:
        """Runs that overlap, as those of an async worker do, go in rows of their own."""
        bars = []
        row_ends = [-math.inf]
        for span in sorted(spans, key=lambda span: span.started or 0):
            started = span.started or 0
            row = next((row for row, end in enumerate(row_ends) if end <= started + 0.001), len(row_ends))
            row = min(row, _MAX_ROWS - 1)
            row_ends[row : row + 1] = [span.ended]
            bars.append(Bar(span, span.ended - started, *self.axis.place(started, span.ended), row))
        return Lane(owner, name, note, bars, len(row_ends))
