"""Failures, grouped by their cause."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures
from rota_protocol.values import times
from rota_supervisor.gateways.web.api.runs import Filter
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.frame import Frame

router = APIRouter()

_GROUPS = 25


@router.get("/failures")
async def failures(
    frame: Frame,
    node: Node,
    job: Filter = "",
    trend: Literal["1h", "24h"] = "24h",
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    asked = requests.ListFailures(job=job or None, offset=offset, limit=_GROUPS, trend_s=times.seconds(trend))
    found = await node.ask(asked, Failures)
    return frame.render("failures.html", "Failures", failures=found, job=job, trend=trend, offset=offset)
