"""Routes for jobs and groups. A name may hold a slash, so each is matched as a path."""

from __future__ import annotations

import contextlib
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from msgspec import Struct, field

from rota_protocol.client import conversions
from rota_protocol.client.aio import AsyncClient, AsyncRun
from rota_protocol.errors import Error, NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.model import JobInfo, RunInfo
from rota_supervisor.gateways.web.api.json_bodies import described, read_body, reply
from rota_supervisor.gateways.web.api.long_poll import WaitSeconds, wait_for_all
from rota_supervisor.gateways.web.api.runs import Explanation, Filter, Limit, next_page
from rota_supervisor.gateways.web.context import Node

router = APIRouter(tags=["jobs"])

Name = Annotated[str, Path(max_length=1000)]


class Tasks(Struct, forbid_unknown_fields=True):
    tasks: list[Any] | None = None


class Triggered(Struct):
    """`runs` is filled only with `wait`, and with at most the first 1,000."""

    ids: list[int]
    runs: list[RunInfo] = field(default_factory=list)


TriggerBody: Any = list[Any] | Tasks | None


@router.get("/jobs", **described(list[JobInfo]))
async def list_jobs(
    request: Request, node: Node, group: Filter = "", after: Filter = "", limit: Limit = requests.MAX_PAGE
) -> Response:
    """By name. While there are more, the Link header has the address of the next page."""
    jobs = await node.ask(requests.ListJobs(group=group or None, after=after, limit=limit + 1), list[JobInfo])
    return reply(
        jobs[:limit], headers=next_page(request, after=jobs[limit - 1].name) if jobs[limit:] else None
    )


@router.get("/jobs/{name:path}/why", **described(Explanation))
async def explain_job(request: Request, node: Node, name: Name) -> Response:
    """The job's schedule in a sentence."""
    if request.scope.get("raw_path", b"").lower().endswith(b"%2fwhy"):  # that slash is part of the name
        return await get_job(node, f"{name}/why")
    return reply(Explanation(await node.job(name).why()))


@router.get("/jobs/{name:path}", **described(JobInfo))
async def get_job(node: Node, name: Name) -> Response:
    return reply(await node.job(name).info())


@router.put("/jobs/{name:path}", **described(JobInfo, dict[str, Any]))
async def put_job(request: Request, node: Node, name: Name) -> Response:
    """Takes job options, such as `method`, `cron` and `tasks`. Answers 201 if the job is new.

    `command`, `params`, `cwd`, `env`, `inherit_env`, `stdin`, `user` and `next_delay` are refused with 403.
    """
    options = await read_body(request, dict[str, Any])
    status = 201
    with contextlib.suppress(NotFound):
        await node.job(name).info()
        status = 200
    await node.ask(requests.AddJob(job=name, options=conversions.encode_job_options(options)), object)
    return reply(await node.job(name).info(), status)


@router.delete("/jobs/{name:path}", **described(None, status=204))
async def remove_job(node: Node, name: Name) -> Response:
    """Undoes a PUT. Answers 409 for a job that is only declared in the code or config."""
    await node.job(name).remove()
    return Response(status_code=204)


@router.post("/jobs/{name:path}/enable", **described(JobInfo))
async def enable_job(node: Node, name: Name) -> Response:
    await node.job(name).enable()
    return await get_job(node, name)


@router.post("/jobs/{name:path}/disable", **described(JobInfo))
async def disable_job(request: Request, node: Node, name: Name, wait_s: WaitSeconds) -> Response:
    """The job is `terminating` until its current occurrence ends. Answers 202 if that outlasted `wait`."""
    status = await _disable(request, node, requests.SetEnabled(job=name, enabled=False), wait_s)
    return reply(await node.job(name).info(), status)


@router.post("/jobs/{name:path}/trigger", **described(Triggered, TriggerBody))
async def trigger_job(request: Request, node: Node, name: Name, wait_s: WaitSeconds) -> Response:
    """An occurrence now, even of a disabled job. An array in the body replaces the job's tasks."""
    return await _trigger(request, node, wait_s, job=name)


@router.post("/groups/{name:path}/enable", **described(list[JobInfo]))
async def enable_group(node: Node, name: Name) -> Response:
    await node.group(name).enable()
    return reply(await node.group(name).jobs())


@router.post("/groups/{name:path}/disable", **described(list[JobInfo]))
async def disable_group(request: Request, node: Node, name: Name, wait_s: WaitSeconds) -> Response:
    status = await _disable(request, node, requests.SetEnabled(group=name, enabled=False), wait_s)
    return reply(await node.group(name).jobs(), status)


@router.post("/groups/{name:path}/trigger", **described(Triggered, TriggerBody))
async def trigger_group(request: Request, node: Node, name: Name, wait_s: WaitSeconds) -> Response:
    """An occurrence of every enabled member."""
    return await _trigger(request, node, wait_s, group=name)


async def _disable(request: Request, node: AsyncClient, change: requests.SetEnabled, wait_s: float) -> int:
    under_way = await node.ask(change, dict[str, int])
    waits = [requests.WaitJob(job=job, occurrence=number) for job, number in under_way.items()]
    return (
        200
        if not wait_s or await wait_for_all(request, wait_s, waits, lambda w: node.ask(w, object))
        else 202
    )


async def _trigger(
    request: Request, node: AsyncClient, wait_s: float, job: str | None = None, group: str | None = None
) -> Response:
    body = await read_body(request, TriggerBody)
    tasks = conversions.encode_tasks(body.tasks if isinstance(body, Tasks) else body)
    answer = Triggered(await node.ask(requests.Trigger(job=job, group=group, tasks=tasks), list[int]))
    if not wait_s:
        return reply(answer)
    runs = [node.run(run_id) for run_id in answer.ids]
    have_ended = await wait_for_all(request, wait_s, runs, AsyncRun.wait)
    with contextlib.suppress(Error):  # the ids must reach the caller even so
        answer.runs = [await run.info() for run in runs[: requests.MAX_PAGE]]
    return reply(answer, 200 if have_ended else 202)
