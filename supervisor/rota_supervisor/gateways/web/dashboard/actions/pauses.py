"""Pausing and resuming a job, a key or a pool."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter, Response
from msgspec import Struct

from rota_protocol.client import conversions
from rota_protocol.messages import requests
from rota_supervisor.gateways.web.dashboard.actions.press import Press

router = APIRouter()


class PauseChange(Struct, forbid_unknown_fields=True):
    kind: Literal["job", "key", "pool"]
    name: requests.Name
    paused: bool


@router.post("/pause")
async def pause(press: Press) -> Response:
    asked = await press.read(PauseChange)
    job, key, pool = (asked.name if asked.kind == kind else None for kind in ("job", "key", "pool"))
    has_changed = await press.change(conversions.pause_request(job, key, pool, paused=asked.paused), bool)
    what = f"{asked.kind} {asked.name}"
    if not has_changed:
        message = f"Nothing was changed: {what} was {'paused already' if asked.paused else 'not paused'}."
    elif asked.paused:
        await press.node.ask(requests.ListPauses(in_force=True), object)
        message = f"Paused {what}. Attempts that had begun were left to end."
        if key and not await press.node.runs(key=key, limit=1, brief=True):
            message = f"Paused {what}. No run had exactly that key."
    else:
        message = f"Resumed {what}."
    return press.done(message, press.links.page("/waiting"), "See what waits")
