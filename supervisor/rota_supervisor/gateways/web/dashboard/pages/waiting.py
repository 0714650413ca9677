"""What holds work back: pauses, limits, keys and pools."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter, Response

from rota_protocol.messages import requests
from rota_protocol.messages.history import Holdups
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Stats
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.frame import Frame

router = APIRouter()

_ROWS = 10
_PAUSES = 100


@router.get("/waiting")
async def waiting(frame: Frame, node: Node) -> Response:
    holdups, stats = await asyncio.gather(
        node.ask(requests.GetHoldups(limit=_ROWS), Holdups), node.ask(requests.GetStats(brief=True), Stats)
    )
    by_job = [(job, runs.get(State.BLOCKED, 0), runs.get(State.READY, 0)) for job, runs in stats.runs.items()]
    backlogs = sorted((row for row in by_job if row[1] or row[2]), key=lambda row: -row[1] - row[2])
    full = {line.limit for line in holdups.limits}
    return frame.render(
        "waiting.html",
        "Waiting",
        holdups=holdups,
        stats=stats,
        pauses=frame.info.pauses[::-1][:_PAUSES],
        other_limits={name: rule for name, rule in frame.info.limits.items() if name not in full},
        backlogs=backlogs[:_ROWS],
        paused_jobs=frame.paused("job"),
        paused_pools=frame.paused("pool"),
    )
