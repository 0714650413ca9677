"""The first page: how the node and the cluster are doing."""

from __future__ import annotations

import asyncio
from typing import Literal

from fastapi import APIRouter, Response

from rota_protocol.client.aio import latest_failures
from rota_protocol.messages import requests
from rota_protocol.messages.history import Chart
from rota_protocol.messages.stats import Stats
from rota_protocol.values import times
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.frame import FrameWithoutStore
from rota_supervisor.gateways.web.dashboard.pictures.charts import Charts

router = APIRouter()

_ROWS = 5


@router.get("/")
async def overview(
    frame: FrameWithoutStore, node: Node, window: Literal["5m", "20m", "1h", "6h", "24h", "7d"] = "1h"
) -> Response:
    if frame.info.counts_are_unknown:
        return frame.render("overview.html", "Overview", stats=None)
    stats, chart, failures = await asyncio.gather(
        node.ask(requests.GetStats(brief=True), Stats),
        node.ask(requests.GetChart(window_s=times.seconds(window)), Chart),
        latest_failures(node, _ROWS),
    )
    busiest = sorted(stats.runs.items(), key=lambda item: -sum(item[1].values()))[:_ROWS]
    values = {"stats": stats, "failures": failures, "busiest": busiest, "charts": Charts(chart)}
    return frame.render("overview.html", "Overview", 200, window=window, **values)
