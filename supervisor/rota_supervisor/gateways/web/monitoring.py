"""`/healthz` and the Prometheus metrics. Each scrape asks the node, so the gateway keeps no figures."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import Error
from rota_protocol.model import NodeInfo, State
from rota_protocol.requests import GetStats
from rota_protocol.stats import BOUNDS_S, Histogram, Stats
from rota_supervisor.gateways.web.api.wire import reply
from rota_supervisor.gateways.web.context import Node

router = APIRouter(include_in_schema=False)

_PROBE_TIMEOUT_S = 2.0
_PROBE_EVERY_S = 0.5


class Probe:
    """Anyone may ask for the node's health, so however many do, the scheduler hears of it only now and then."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = AsyncClient.over(client.transport, _PROBE_TIMEOUT_S, guest=True)
        self._lock = asyncio.Lock()
        self._fault: str | None = None
        self._found_at = -math.inf

    async def fault(self) -> str | None:
        async with self._lock:
            if time.monotonic() > self._found_at + _PROBE_EVERY_S:
                self._fault, self._found_at = await self._ask(), time.monotonic()
        return self._fault

    async def _ask(self) -> str | None:
        try:
            info = await self._client.status()
        except Error:
            return "the scheduler does not answer"
        # Its other problems do not stop the scheduler, and killing the node would not mend them.
        return "the store cannot be written" if info.store_error else None


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz(request: Request) -> Response:
    if fault := await request.app.state.health.fault():
        return reply({"status": "failing", "error": fault}, 503)
    return reply({"status": "ok"})


@router.get("/metrics")
async def metrics(node: Node) -> Response:
    info = await node.status()
    # While the store is failing, the figures of the processes are needed most.
    figures = _Figures(info, None if info.counts_are_unknown else await node.ask(GetStats(), Stats))
    return Response(generate_latest(figures), media_type="text/plain; version=0.0.4")


@dataclass
class _Figures(Collector):
    info: NodeInfo
    stats: Stats | None

    def collect(self) -> Iterator[Metric]:
        if self.stats:
            yield from self._of_runs(self.stats)
        yield from self._of_processes()

    def _of_runs(self, stats: Stats) -> Iterator[Metric]:
        runs = GaugeMetricFamily("rota_runs", "Runs in the store.", labels=["job", "state"])
        for job, counts in stats.runs.items():
            for state in State:
                runs.add_metric([job, state], counts.get(state, 0))
        yield runs
        yield GaugeMetricFamily(
            "rota_oldest_due_seconds", "How long the oldest due run has waited to start.", stats.oldest_due_s
        )
        lateness = HistogramMetricFamily("rota_start_lateness_seconds", "From due to started.", labels=[])
        lateness.add_metric([], _buckets(stats.lateness), stats.lateness.sum_s)
        yield lateness
        durations = HistogramMetricFamily("rota_duration_seconds", "How long attempts took.", labels=["job"])
        for job, histogram in stats.durations.items():
            durations.add_metric([job], _buckets(histogram), histogram.sum_s)
        yield durations

    def _of_processes(self) -> Iterator[Metric]:
        info = self.info
        restarts = CounterMetricFamily(
            "rota_restarts", "Processes that died and were replaced.", labels=["part"]
        )
        for child in (info.scheduler, *info.gateways):
            restarts.add_metric([child.name], child.restarts)
        workers = GaugeMetricFamily("rota_workers", "Worker processes.", labels=["pool", "state"])
        for pool in info.pools:
            restarts.add_metric([f"pool {pool.name}"], pool.restarts)
            are_busy = [bool(worker.runs) for worker in info.workers if worker.pool == pool.name]
            workers.add_metric([pool.name, "busy"], are_busy.count(True))
            workers.add_metric([pool.name, "idle"], are_busy.count(False))
        yield restarts
        yield workers
        yield GaugeMetricFamily("rota_problems", "Problems that `rota status` shows.", len(info.problems))


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(zip(map(floatToGoString, BOUNDS_S), accumulate(histogram.counts), strict=True))
