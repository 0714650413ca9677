"""The search box: one text, looked up as an id, a job, a key, a unique name and an error."""

from __future__ import annotations

import asyncio
import contextlib
import re

from fastapi import APIRouter, Response

from rota_protocol.client.aio import AsyncClient, find_within
from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.history import NearNames
from rota_protocol.messages.model import RunInfo
from rota_protocol.messages.selections import RunFilter
from rota_supervisor.gateways.web.api.runs import Filter
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard.frame import Frame

router = APIRouter()

_ROWS = 5
_QUICK_SEARCH_S = 0.015
_WHOLE_SEARCH_S = 8.0


@router.get("/find")
async def find(frame: Frame, node: Node, q: Filter = "", whole: bool = False) -> Response:
    if not (text := q.strip()):
        return frame.render("find.html", "Search", wanted="")
    fields = ("key", "unique", "error")
    filters = (RunFilter(key=text), RunFilter(unique=text), RunFilter(error=text))
    budget_s = _WHOLE_SEARCH_S if whole else _QUICK_SEARCH_S
    by_id, near, lists = await asyncio.gather(
        _by_id(node, text),
        node.ask(requests.GetNearNames(job=text, key=text), NearNames),
        asyncio.gather(*(find_within(node, where, _ROWS, True, budget_s) for where in filters)),
    )
    unfinished = [name for name, one in zip(fields, lists, strict=True) if one.before and not one.runs]
    values = {"by_id": by_id, "near": near, "found": dict(zip(fields, lists, strict=True))}
    return frame.render("find.html", "Search", 200, wanted=text, whole=whole, unfinished=unfinished, **values)


async def _by_id(node: AsyncClient, text: str) -> RunInfo | None:
    if number := re.fullmatch(r"(?:#|run )?([0-9]{1,18})", text, re.IGNORECASE):
        with contextlib.suppress(NotFound):
            return await node.run(int(number[1])).info()
    return None
