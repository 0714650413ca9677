"""The dashboard's pages. Each asks the node for a bounded number of rows, and for counts that it keeps anyway."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import Literal

from fastapi import APIRouter, Request, Response

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_protocol.messages.stats import Span, Stats
from rota_supervisor.gateways.web.api.jobs import page_of_jobs
from rota_supervisor.gateways.web.api.runs import Before, Filter, page_of_runs
from rota_supervisor.gateways.web.context import MAX_ID, Node, RunId
from rota_supervisor.gateways.web.dashboard.charts import Charts
from rota_supervisor.gateways.web.dashboard.rendering import PAGES, page
from rota_supervisor.gateways.web.dashboard.timeline import By, Timeline, running_spans

router = APIRouter(include_in_schema=False)

_WINDOWS_S = {"1m": 60, "5m": 300, "20m": 1200, "1h": 3600, "24h": 86400}
_ROWS = 50
_OVERVIEW_ROWS = 5
_SPANS = 600
_OUTPUT_BYTES = 64_000


@router.get("/")
async def overview(
    request: Request, node: Node, window: Literal["5m", "20m", "1h"] | None = None
) -> Response:
    info, stats, failures = await asyncio.gather(
        node.status(),
        node.ask(requests.GetStats(), Stats),
        node.runs(State.FAILED, limit=_OVERVIEW_ROWS, brief=True),
    )
    busiest = sorted(stats.runs.items(), key=lambda item: -sum(item[1].values()))[:_OVERVIEW_ROWS]
    up_s = stats.now - info.started.timestamp()
    window = window or ("5m" if up_s < 600 else "20m" if up_s < 3600 else "1h")
    charts = Charts(stats, _WINDOWS_S[window])
    values = {"info": info, "stats": stats, "failures": failures, "busiest": busiest, "charts": charts}
    return page(request, "overview.html", 200, title="Overview", window=window, **values)


@router.get(PAGES + "/timeline")
async def timeline(
    request: Request, node: Node, by: By = "worker", window: Literal["1m", "5m", "1h", "24h"] = "5m"
) -> Response:
    info, running = await asyncio.gather(node.status(), node.runs(State.RUNNING, limit=100, brief=True))
    now = time.time()
    start = now - _WINDOWS_S[window]
    ended = await node.ask(requests.ListSpans(since=start, limit=_SPANS), list[Span])
    # Where there are too many to draw, a shorter time is shown whole and not a longer one with holes.
    if is_cut := len(ended) == _SPANS:
        start = ended[-1].ended
    live = running_spans(info, running, now)
    end = ended[0].ended if is_cut and not live else now
    lanes = Timeline(info, live + ended, by, start, end)
    cut_to = _SPANS if is_cut else None
    return page(
        request, "timeline.html", title="Timeline", timeline=lanes, by=by, window=window, cut_to=cut_to
    )


@router.get(PAGES + "/jobs")
async def jobs(request: Request, node: Node, group: Filter = "", after: Filter = "") -> Response:
    found, has_more = await page_of_jobs(node, group, after, _ROWS)
    return page(request, "jobs.html", title="Jobs", jobs=found, has_more=has_more, group=group, after=after)


@router.get(PAGES + "/runs")
async def runs(
    request: Request,
    node: Node,
    state: Filter = "",
    job: Filter = "",
    key: Filter = "",
    before: Before = None,
) -> Response:
    found, has_more = await page_of_runs(node, state, job, key, before, _ROWS, brief=True)
    by_job = (await node.ask(requests.GetStats(), Stats)).runs
    chosen = [counts for name, counts in by_job.items() if job in ("", name)]
    counts = {one: sum(counts.get(one, 0) for counts in chosen) for one in State}
    why = None
    with contextlib.suppress(NotFound):  # runs can outlive their job
        why = job and await node.job(job).why()
    values = {"state": state, "job": job, "key": key, "before": before, "has_more": has_more, "why": why}
    return page(
        request, "runs.html", 200, title="Runs", runs=found, counts=counts, names=sorted(by_job), **values
    )


@router.get(PAGES + "/runs/{id}")
async def run(request: Request, node: Node, run_id: RunId) -> Response:
    handle = node.run(run_id)
    info = await handle.info()  # first, so that the output of a run shown as ended is all there
    why, earlier, (skipped, output) = await asyncio.gather(
        handle.why(), handle.attempts(), _tail(node, run_id)
    )
    values = {"why": why, "earlier": earlier, "output": output, "skipped": skipped}
    return page(
        request, "run.html", 200, title=f"Run {run_id}", run=info, is_over=info.state in FINAL, **values
    )


async def _tail(node: AsyncClient, run_id: int) -> tuple[int, str]:
    """How many bytes come before the end of the output, and that end."""
    total = (await node.ask(requests.GetOutput(id=run_id, offset=MAX_ID), requests.OutputPart)).offset
    part = await node.ask(
        requests.GetOutput(id=run_id, offset=max(0, total - _OUTPUT_BYTES)), requests.OutputPart
    )
    return max(0, part.offset - _OUTPUT_BYTES), part.data[-_OUTPUT_BYTES:].decode(errors="replace")
