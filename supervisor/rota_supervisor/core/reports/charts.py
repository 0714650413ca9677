"""Charts of all nodes' attempts. Each scheduler adds up its own in memory, and stores them with its upkeep."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from rota_protocol.messages import requests
from rota_protocol.messages.history import Chart
from rota_protocol.messages.stats import PERIOD_S, Period
from rota_supervisor.core.context import Context
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.later import Later
from rota_supervisor.store.report_records import PeriodRow, UptimeRow, WorkerRow


class Resolution(NamedTuple):
    step_s: int
    # The longest chart that is drawn from it.
    window_s: int


# Each kind of series is stored at these, finest first.
_OF_ALL_JOBS = (Resolution(PERIOD_S, 3600), Resolution(300, 7 * 86400))
_OF_A_JOB = (Resolution(3600, 86400),)
OF_A_CAUSE = (Resolution(300, 6 * 3600), Resolution(3600, 86400))

# A chart's first column may begin somewhat before its window.
_WINDOWS_KEPT = 1.25
_ALL_JOBS = ""
_STORE_EVERY_S = 0.9
# With nothing else to store, a scheduler still says that it is alive. In a cluster the others' charts rest on that.
_ALIVE_EVERY_S = 60.0
_ALIVE_IN_CLUSTER_EVERY_S = 3.0
_FORGET_EVERY_S = 60.0
_LEAST_GAP_S = 5.0
# While the disk is too full for them, figures wait in memory up to this number.
_MOST_UNSTORED = 20_000


class Columns(NamedTuple):
    """Those of one chart. They begin at multiples of their width, so that a refresh does not shift them."""

    resolution: Resolution
    start: int
    width: int
    number: int

    @staticmethod
    def up_to(now: float, window_s: float, most: int, stored: Sequence[Resolution]) -> Columns:
        resolution = next((one for one in stored if window_s <= one.window_s), stored[-1])
        window_s = min(window_s, resolution.window_s)
        width = resolution.step_s * math.ceil(window_s / most / resolution.step_s)
        number = math.ceil(window_s / width)
        return Columns(resolution, int(now // width - number + 1) * width, width, number)


def series_of_cause(cause: int) -> str:
    return f"cause:{cause:x}"


def _series_of_job(job: str) -> str:
    return f"job:{job}"


class Charts:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context = context
        self._registry = registry
        self._node = context.store.cluster.name if context.store.cluster else ""
        # By series and start, at the finest resolution.
        self._unstored: dict[tuple[str, int], Period] = {}
        self._since = context.now.wall
        self._last_seen = context.now
        self._stored_at = self._forgotten_at = -math.inf
        context.at_stop.append(self._store)

    def add_attempts(self, job: str, figures: Period, causes: Sequence[int]) -> None:
        """They have been committed."""
        self._add(_series_of_job(job), figures)
        for cause in causes:
            self.add_failure(cause, figures.start)

    def add_failure(self, cause: int, at: float) -> None:
        if at > self._context.now.wall - OF_A_CAUSE[-1].window_s:
            self._add(series_of_cause(cause), Period(at - at % OF_A_CAUSE[0].step_s, unsuccessful=1))

    def _add(self, series: str, figures: Period) -> None:
        key = series, int(figures.start // PERIOD_S) * PERIOD_S
        if period := self._unstored.get(key):
            _add_to(period, figures)
        elif len(self._unstored) < _MOST_UNSTORED:
            self._unstored[key] = figures

    def keep_up(self, has_room: bool) -> None:
        context, now = self._context, self._context.now
        # The machine was suspended, or its clock was set.
        if abs(now.wall - self._last_seen.wall - (now.mono - self._last_seen.mono)) > _LEAST_GAP_S:
            self._since, self._stored_at = now.wall, -math.inf
        self._last_seen = now
        if self._unstored or self._registry.arrivals:
            every_s = _STORE_EVERY_S
        else:
            every_s = _ALIVE_IN_CLUSTER_EVERY_S if context.store.cluster else _ALIVE_EVERY_S
        if has_room and now.mono >= self._stored_at + every_s:
            self._store()

    def _store(self) -> None:
        context, now, reports = self._context, self._context.now, self._context.store.reports
        workers = set(self._registry.arrivals)
        if now.mono >= self._forgotten_at + _FORGET_EVERY_S:
            workers.update(worker for worker in self._registry.workers if worker.pid)
            context.when_committed(reports.forget(now.wall), self._note_forgotten)
        rows = [
            PeriodRow(series, step_s, start, start + _WINDOWS_KEPT * window_s, *astuple(period)[1:])
            for (series, (step_s, window_s), start), period in self._by_resolution().items()
        ]
        names = {one.id: WorkerRow(one.id, one.pid, one.pool, self._node, now.wall) for one in workers}
        uptime = UptimeRow(f"{self._node}/{self._since}", self._since, now.wall)
        reports.record(rows, uptime, list(names.values()))
        # This comes first, because the turn's own attempts are added after its commit too.
        context.after_commit.insert(0, functools.partial(self._note_stored, now.mono))

    def _note_stored(self, at: float) -> None:
        self._unstored = {}
        self._registry.arrivals.clear()
        self._stored_at = at

    def _note_forgotten(self, has_more: bool) -> None:
        if not has_more:
            self._forgotten_at = self._context.now.mono

    def _by_resolution(self) -> dict[tuple[str, Resolution, int], Period]:
        added: dict[tuple[str, Resolution, int], Period] = {}
        for (series, at), figures in self._unstored.items():
            for name, resolution in _stored_as(series):
                start = at - at % resolution.step_s
                _add_to(added.setdefault((name, resolution, start), Period(start)), figures)
        return added

    def read(self, series: Collection[str], columns: Columns) -> Later[dict[str, list[Period]]]:
        """It includes what this scheduler has not stored yet."""
        resolution, start, width, number = columns

        def fill(stored: list[tuple[str, int, Period]]) -> dict[str, list[Period]]:
            found = {name: [Period(start + index * width) for index in range(number)] for name in series}
            for name, index, period in stored:
                found[name][index] = period
            for (name, own_resolution, at), period in self._by_resolution().items():
                if own_resolution == resolution and name in found and start <= at < start + number * width:
                    _add_to(found[name][(at - start) // width], period)
            return found

        return self._context.store.reports.periods(series, resolution.step_s, start, width, number).then(fill)

    def chart(self, request: requests.GetChart) -> Chart:
        now = self._context.now.wall
        series = _ALL_JOBS if request.job is None else _series_of_job(request.job)
        stored = _OF_ALL_JOBS if request.job is None else _OF_A_JOB
        columns = Columns.up_to(now, request.window_s, request.columns, stored)
        uptimes = self._context.store.reports.uptimes(columns.start)
        periods = self.read([series], columns).get()[series]
        gaps = list(_gaps(columns.start, now, [*uptimes.get(), (self._since, now)]))
        return Chart(now=now, start=columns.start, step_s=columns.width, periods=periods, gaps=gaps)


def _stored_as(series: str) -> list[tuple[str, Resolution]]:
    if series.startswith(_series_of_job("")):
        return [(series, one) for one in _OF_A_JOB] + [(_ALL_JOBS, one) for one in _OF_ALL_JOBS]
    return [(series, one) for one in OF_A_CAUSE]


def _gaps(start: float, now: float, uptimes: list[tuple[float, float]]) -> Iterator[tuple[float, float]]:
    for since, until in sorted(uptimes):
        if start + _LEAST_GAP_S <= since <= now:
            yield start, since
        start = max(start, until)


def _add_to(period: Period, more: Period) -> None:
    period.succeeded += more.succeeded
    period.unsuccessful += more.unsuccessful
    period.failed += more.failed
    period.cancelled += more.cancelled
    period.duration_sum_s += more.duration_sum_s
    period.lateness_sum_s += more.lateness_sum_s
    period.lateness_max_s = max(period.lateness_max_s, more.lateness_max_s)
