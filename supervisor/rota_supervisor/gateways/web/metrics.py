"""The Prometheus metrics. Each scrape asks the node, so the gateway keeps no figures."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from fastapi import APIRouter, Response
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from rota_protocol.messages.model import NodeInfo, State
from rota_protocol.messages.requests import GetStats
from rota_protocol.messages.stats import BOUNDS_S, Histogram, JobFigures, Stats
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.service_metrics import of_services

router = APIRouter(include_in_schema=False)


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
            yield from _of_jobs(self.stats.jobs)
        yield from self._of_processes()
        yield from of_services(self.info.services)

    def _of_runs(self, stats: Stats) -> Iterator[Metric]:
        runs = GaugeMetricFamily("rota_runs", "Runs in the store.", labels=["job_name", "state"])
        for job, counts in stats.runs.items():
            for state in State:
                runs.add_metric([job, state], counts.get(state, 0))
        yield runs
        yield GaugeMetricFamily(
            "rota_oldest_due_seconds", "How long the oldest due run has waited to start.", stats.oldest_due_s
        )
        waiting = GaugeMetricFamily(
            "rota_limit_waiting", "Blocked runs of the jobs that name the limit.", labels=["limit"]
        )
        for limit, count in stats.limits.items():
            waiting.add_metric([limit], count)
        yield waiting
        yield GaugeMetricFamily("rota_pauses", "Jobs, keys and pools that are paused.", stats.pauses)
        lateness = HistogramMetricFamily("rota_start_lateness_seconds", "From due to started.", labels=[])
        lateness.add_metric([], _buckets(stats.lateness), stats.lateness.sum_s)
        yield lateness
        durations = HistogramMetricFamily(
            "rota_duration_seconds", "How long attempts took.", labels=["job_name"]
        )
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


def _of_jobs(jobs: dict[str, JobFigures]) -> Iterator[Metric]:
    labels = ["job_name"]
    succeeded = GaugeMetricFamily(
        "rota_job_last_success_timestamp_seconds", "When it last succeeded, or 0.", labels=labels
    )
    skipped = CounterMetricFamily("rota_job_skipped", "Fire times that made no run.", labels=labels)
    overdue = GaugeMetricFamily("rota_job_overdue", "1 while the job is overdue.", labels=labels)
    for job, figures in jobs.items():
        succeeded.add_metric([job], figures.last_success or 0)
        skipped.add_metric([job], figures.skipped)
        overdue.add_metric([job], figures.is_overdue)
    yield from (succeeded, skipped, overdue)


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    return list(zip(map(floatToGoString, BOUNDS_S), accumulate(histogram.counts), strict=True))
