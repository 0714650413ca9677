"""What ran when, by worker or by key."""

from __future__ import annotations

import asyncio
import time
from typing import Literal

from fastapi import APIRouter, Response

from rota_protocol.messages import requests
from rota_protocol.messages.history import Spans
from rota_protocol.messages.model import State
from rota_protocol.values import times
from rota_supervisor.gateways.web.api.runs import Filter
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.frame import Frame
from rota_supervisor.gateways.web.dashboard.pictures.time_axis import TimeAxis
from rota_supervisor.gateways.web.dashboard.pictures.timeline import By, Timeline, running_spans

router = APIRouter()

_SPANS = 600
_RUNNING = 100


@router.get("/timeline")
async def timeline(
    frame: Frame,
    node: Node,
    by: By = "worker",
    window: Literal["1m", "5m", "1h", "24h"] = "5m",
    until: Filter = "",
) -> Response:
    now = time.time()
    end = min(now, times.epoch(until, "until")) if until else now
    start = max(0.0, end - times.seconds(window))
    asked = requests.GetSpans(
        which="keyed" if by == "key" else "started", since=start, until=end if until else 1e12, limit=_SPANS
    )
    running, ended = await asyncio.gather(
        node.runs(State.RUNNING, limit=_RUNNING, brief=True), node.ask(asked, Spans)
    )
    live = [
        span
        for span in running_spans(frame.info, running, now)
        if (span.started or 0) <= end and (span.key or by == "worker")
    ]
    # Where there are too many to draw, a shorter time is shown whole and not a longer one with holes.
    if ended.cut_at is not None:
        start = max(start, ended.cut_at)
        end = ended.spans[0].ended if ended.spans and not live else end
    lanes = Timeline(frame.info, live + ended.spans, ended.workers, by, TimeAxis(start, end))
    values = {"by": by, "window": window, "until": until, "is_cut": ended.cut_at is not None}
    return frame.render("timeline.html", "Timeline", 200, timeline=lanes, **values)
