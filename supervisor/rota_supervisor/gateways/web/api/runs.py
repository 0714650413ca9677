"""Routes for runs."""

from __future__ import annotations

import contextlib
import functools
import operator
from datetime import datetime, timedelta
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct, defstruct, field

from rota_protocol.client import conversions
from rota_protocol.client.aio import AsyncClient, AsyncRun, find_within
from rota_protocol.errors import Error, Refused
from rota_protocol.jobs.options import check_name
from rota_protocol.jobs.submit_options import KEYWORD_TYPES, struct_fields
from rota_protocol.messages import requests
from rota_protocol.messages.history import FailureGroup, Failures
from rota_protocol.messages.model import FINAL, Attempt, RunInfo, State
from rota_protocol.messages.steps import Step, StepPage
from rota_protocol.values import codec, times
from rota_supervisor.gateways.web.access.proxies import link_root
from rota_supervisor.gateways.web.api.json_bodies import described, read_body, reply
from rota_supervisor.gateways.web.api.long_poll import WaitSeconds, wait_for_all
from rota_supervisor.gateways.web.api.memory_limits import limited
from rota_supervisor.gateways.web.context import MAX_ID, Node, RunId, route_path

router = APIRouter(tags=["runs"])

Before = Annotated[int | None, Query(ge=0, le=MAX_ID, description="Only runs with a lower id.")]
Limit = Annotated[int, Query(ge=1, le=requests.MAX_PAGE)]
Filter = Annotated[str, Query(max_length=1000)]
Cause = Annotated[str, Query(max_length=100, description="That of a group of failures.")]
TimeOrAge = Annotated[
    str,
    Query(
        max_length=100, description="ISO 8601 with an offset, or a duration such as `1h` for that long ago."
    ),
]
IfState = Annotated[
    State | None, Query(description="Answer 409, and change nothing, unless the run is in this state.")
]

# A search that has taken this long answers with what it has, and a link to the rest.
_LONGEST_SEARCH_S = 10.0


class When(Struct, kw_only=True, forbid_unknown_fields=True):
    """`delay` is seconds, or text such as "1h30m". `at` is ISO 8601 with an offset. With neither: now."""

    delay: float | str | None = None
    at: str | None = None


class Message(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    value: Any = None


class MessageByName(Message, kw_only=True):
    unique: str


class Sent(Struct):
    """The runs that have the message."""

    ids: list[int]


def _json_type(keyword_type: Any) -> Any:
    """JSON has no timedelta or datetime, so a duration or a time comes in one of its other forms."""
    if get_origin(keyword_type) not in (Union, UnionType):
        return keyword_type
    kept = [member for member in get_args(keyword_type) if member not in (timedelta, datetime)]
    return functools.reduce(operator.or_, kept)


if TYPE_CHECKING:
    _JsonOptions = Struct
else:
    _JsonOptions = defstruct(
        "_JsonOptions",
        struct_fields({name: _json_type(keyword_type) for name, keyword_type in KEYWORD_TYPES.items()}),
        kw_only=True,
    )


class NewRun(_JsonOptions, kw_only=True, forbid_unknown_fields=True):
    """A duration such as `delay` is seconds, or text such as "1h30m". `at` is ISO 8601 with an offset."""

    job: requests.Name
    args: list[Any] | None = field(default_factory=list)
    kwargs: dict[str, Any] | None = field(default_factory=dict)


class Stored(Struct):
    """With `wait`, the reply also has the fields of RunInfo."""

    id: int
    existed: bool


class Explanation(Struct):
    why: str


@router.post("/runs", **described(Stored, NewRun, 201))
async def submit_run(request: Request, node: Node, wait_s: WaitSeconds) -> Response:
    """Answers 200 if `unique` named a waiting run, and 202 if the run outlasted `wait`."""
    new = await read_body(request, NewRun, empty={})
    options = {name: getattr(new, name) for name in KEYWORD_TYPES}
    call = codec.encode_json_call(new.args or [], new.kwargs or {})
    stored = await node.ask(conversions.submit_request(new.job, [call], options), requests.Submitted)
    run: AsyncRun[Any] = AsyncRun(node, stored.ids[0], stored.existed)
    answer, status = {"id": run.id, "existed": run.existed}, 200 if run.existed else 201
    if wait_s:
        has_ended = await wait_for_all(request, wait_s, [run], AsyncRun.wait)
        status = status if has_ended else 202
        # The run is stored, so the caller must get its id even if the node has stopped answering.
        with contextlib.suppress(Error):
            answer |= (await run.info()).as_dict()
    return reply(answer, status, {"Location": f"{_request_path(request)}/{run.id}"})


@router.get("/runs", **described(list[RunInfo]))
async def list_runs(
    request: Request,
    node: Node,
    state: State | None = None,
    job: Filter = "",
    key: Filter = "",
    since: TimeOrAge = "",
    until: TimeOrAge = "",
    error: Annotated[str, Query(max_length=1000, description="Text in the error's type or message.")] = "",
    parent: Annotated[int | None, Query(ge=0, le=MAX_ID, description="Only this run's children.")] = None,
    unique: Filter = "",
    cause: Cause = "",
    before: Before = None,
    limit: Limit = 100,
    brief: Annotated[bool, Query(description="Leave out arguments and results.")] = False,
) -> Response:
    """Newest first. While there are more, the Link header has the address of the next page."""
    where = conversions.run_filter(
        state,
        job or None,
        key or None,
        since or None,
        until or None,
        error or None,
        before,
        parent,
        unique or None,
        cause or None,
    )
    async with limited(request.app.state.limits.pages_of_runs):
        page = await find_within(node, where, limit, brief, _LONGEST_SEARCH_S)
    if page.before is None:
        return reply(page.runs)
    # A duration becomes the time that it stood for, so that all pages mean the same runs.
    bounds = {"since": page.where.since, "until": page.where.until}
    fixed = {name: times.moment(at).isoformat() for name, at in bounds.items() if at is not None}
    return reply(page.runs, headers=next_page(request, before=page.before, **fixed))


@router.get("/failures", **described(list[FailureGroup]))
async def list_failures(
    request: Request,
    node: Node,
    job: Filter = "",
    offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0,
    limit: Annotated[int, Query(ge=1, le=requests.MAX_GROUPS)] = requests.MAX_GROUPS,
) -> Response:
    """By job, exception and place, latest first. While there are more, the Link header has the next page."""
    page = await node.ask(requests.ListFailures(job=job or None, offset=offset, limit=limit), Failures)
    link = next_page(request, offset=offset + limit) if offset + limit < page.total else {}
    return reply(page.groups, headers=link | {"Rota-Ungrouped": str(page.ungrouped)})


def next_page(request: Request, **cursor: object) -> dict[str, str]:
    query = request.url.include_query_params(**cursor).query
    return {"Link": f'<{_request_path(request)}?{query}>; rel="next"'}


def _request_path(request: Request) -> str:
    return link_root(request) + quote(route_path(request))


@router.get("/runs/{id}", **described(RunInfo))
async def get_run(request: Request, node: Node, run_id: RunId, wait_s: WaitSeconds) -> Response:
    """Answers 202 if the run outlasted `wait`."""
    if wait_s:
        await wait_for_all(request, wait_s, [node.run(run_id)], AsyncRun.wait)
    info = await node.run(run_id).info()
    return reply(info, 202 if wait_s and info.state not in FINAL else 200)


@router.get("/runs/{id}/output", **described("text/plain"))
async def get_output(
    node: Node, run_id: RunId, offset: Annotated[int, Query(ge=0, le=MAX_ID)] = 0
) -> Response:
    """What the run has written from `offset` on. To follow it, ask again from Rota-Offset until Rota-Ended."""
    part = await node.ask(requests.GetOutput(id=run_id, offset=offset), requests.OutputPart)
    headers = {"Rota-Offset": str(part.offset), "Rota-Ended": str(part.ended).lower()}
    return Response(part.data, headers=headers, media_type="text/plain")


@router.get("/runs/{id}/attempts", **described(list[Attempt]))
async def list_attempts(node: Node, run_id: RunId) -> Response:
    """The earlier attempts. The run itself describes the latest."""
    return reply(await node.run(run_id).attempts())


@router.get("/runs/{id}/steps", **described(list[Step]))
async def list_steps(
    request: Request, node: Node, run_id: RunId, after: Annotated[int, Query(ge=0, le=MAX_ID)] = 0
) -> Response:
    """By position. While there are more, the Link header has the address of the next page."""
    async with limited(request.app.state.limits.pages_of_runs):
        page = await node.ask(requests.ListSteps(id=run_id, after=after), StepPage)
    return reply(
        page.steps, headers=None if page.is_last else next_page(request, after=page.steps[-1].position)
    )


@router.post("/runs/{id}/messages", **described(Sent, Message, 201))
async def send_message(request: Request, node: Node, run_id: RunId) -> Response:
    """For `rota.receive`. Answers 409 if the run has ended, or its mailbox is full."""
    message = await read_body(request, Message)
    return await _send(request, node, message, run_id, None)


@router.post("/messages", **described(Sent, MessageByName, 201))
async def send_message_by_name(request: Request, node: Node) -> Response:
    """To the unfinished runs that were submitted under `unique`. Answers 404 if there are none."""
    message = await read_body(request, MessageByName)
    return await _send(request, node, message, None, message.unique)


async def _send(
    request: Request, node: AsyncClient, message: Message, run_id: int | None, unique: str | None
) -> Response:
    send = conversions.send_request(
        check_name(message.name, "a message's name"), message.value, run_id, unique
    )
    request.state.is_well_formed = True
    return reply(Sent(await node.ask(send, list[int])), 201)


@router.get("/runs/{id}/why", **described(Explanation))
async def explain_run(node: Node, run_id: RunId) -> Response:
    """Why the run is not running, and what would start it."""
    return reply(Explanation(await node.run(run_id).why()))


@router.post("/runs/{id}/cancel", **described(RunInfo))
async def cancel_run(
    request: Request, node: Node, run_id: RunId, wait_s: WaitSeconds, if_state: IfState = None
) -> Response:
    """A running run takes a moment to stop. Answers 409 if the run had already ended."""
    if not await node.ask(requests.Cancel(id=run_id, expected_state=if_state), bool):
        raise Refused(f"run {run_id} had already ended")
    return await get_run(request, node, run_id, wait_s)


@router.post("/runs/{id}/retry", **described(RunInfo))
async def retry_run(
    request: Request, node: Node, run_id: RunId, wait_s: WaitSeconds, if_state: IfState = None
) -> Response:
    """Answers 409 unless the run failed, was cancelled, or is in back-off."""
    await node.ask(requests.RetryRun(id=run_id, expected_state=if_state), object)
    return await get_run(request, node, run_id, wait_s)


@router.post("/runs/{id}/reschedule", **described(RunInfo, When))
async def reschedule_run(request: Request, node: Node, run_id: RunId, if_state: IfState = None) -> Response:
    """Moves a waiting run to another time. Answers 409 if it is not waiting."""
    when = await read_body(request, When, empty={})
    reschedule = requests.Reschedule(
        id=run_id, expected_state=if_state, **conversions.due_fields(when.delay, when.at)
    )
    request.state.is_well_formed = True
    await node.ask(reschedule, object)
    return reply(await node.run(run_id).info())
