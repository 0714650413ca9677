"""Routes that retry or cancel all the runs that match a filter."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from msgspec import Struct
from starlette.exceptions import HTTPException

from rota_protocol.client import conversions
from rota_protocol.client.aio import AsyncClient, count_matches
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, Changed
from rota_supervisor.gateways.web.api.json_bodies import described, read_body, reply
from rota_supervisor.gateways.web.api.long_poll import WaitsByDefault, WaitSeconds, wait_for_all
from rota_supervisor.gateways.web.context import MAX_ID, Node

router = APIRouter(tags=["runs"])


class Selection(Struct, kw_only=True, forbid_unknown_fields=True):
    """`since` and `until` are ISO 8601 with an offset, or a duration for that long ago. `dry_run` only counts."""

    state: State | None = None
    job: requests.Name | None = None
    key: requests.Name | int | None = None
    since: float | str | None = None
    until: float | str | None = None
    error: requests.Name | None = None
    cause: str | None = None
    dry_run: bool = False


class UnderWay(Struct):
    selection: int
    done: bool = False


@router.post("/runs/retry", **described(Changed, Selection))
async def retry_runs(request: Request, node: Node, wait_s: WaitsByDefault) -> Response:
    """The failed runs that match, or those in `state`. Answers 202 if that outlasted `wait`."""
    return await _change(request, node, "retry", wait_s)


@router.post("/runs/cancel", **described(Changed, Selection))
async def cancel_runs(request: Request, node: Node, wait_s: WaitsByDefault) -> Response:
    """The runs that match and have not ended. It needs a filter. Answers 202 if that outlasted `wait`."""
    return await _change(request, node, "cancel", wait_s)


@router.get("/runs/retry", include_in_schema=False)
@router.get("/runs/cancel", include_in_schema=False)
async def refuse_get() -> None:
    """Without this, the last word would be read as a run's id."""
    raise HTTPException(405, headers={"Allow": "POST"})


@router.get("/selections/{id}", **described(Changed))
async def get_selection(
    request: Request,
    node: Node,
    number: Annotated[int, Path(alias="id", ge=0, le=MAX_ID)],
    wait_s: WaitSeconds,
) -> Response:
    """The result of a retry or cancel that was answered with 202. While it goes on, this is 202 too."""
    try:
        return reply(await node.ask(requests.WaitSelection(selection=number), Changed, wait=0))
    except TimeoutError:
        return await _await_end(request, node, number, wait_s)


async def _change(request: Request, node: AsyncClient, action: Action, wait_s: float) -> Response:
    # A filter or a dry_run that was ignored here would change far more runs than were meant.
    if stray := set(request.query_params) - {"wait"}:
        raise Refused(f"{min(stray)!r:.80} is not taken in the address; give the filters as a JSON body")
    given = await read_body(request, Selection, empty={})
    where = conversions.run_filter(
        given.state, given.job, given.key, given.since, given.until, given.error, cause=given.cause
    )
    if given.dry_run:
        return reply(Changed(count=(await count_matches(node, action, where)).count, done=True))
    begun = await node.ask(requests.ChangeRuns(action=action, where=where), Changed)
    return (
        reply(begun) if begun.selection is None else await _await_end(request, node, begun.selection, wait_s)
    )


async def _await_end(request: Request, node: AsyncClient, number: int, wait_s: float) -> Response:
    results: list[Changed] = []

    async def end_of(selection: int) -> None:
        results.append(await node.ask(requests.WaitSelection(selection=selection), Changed))

    if wait_s and await wait_for_all(request, wait_s, [number], end_of):
        return reply(results[0])
    return reply(UnderWay(number), 202)
