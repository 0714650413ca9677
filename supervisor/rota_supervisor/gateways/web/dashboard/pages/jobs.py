"""The list of jobs, and the page of one."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter, Response

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures, NearNames, Spans
from rota_protocol.messages.job_details import JobDetails
from rota_protocol.messages.model import JobInfo
from rota_protocol.messages.stats import Stats
from rota_supervisor.gateways.web.api.runs import Filter
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard import sentences
from rota_supervisor.gateways.web.dashboard.frame import Frame
from rota_supervisor.gateways.web.dashboard.job_form import JobForm
from rota_supervisor.gateways.web.dashboard.pictures import durations

router = APIRouter()

_ROWS = 50
_FAILURES = 3


@router.get("/jobs")
async def jobs(
    frame: Frame, node: Node, group: Filter = "", name: Filter = "", after: Filter = ""
) -> Response:
    name = name.strip()
    asked = requests.ListJobs(group=group or None, after=after, limit=_ROWS + 1)
    found = await node.ask(
        requests.FindJobs(text=name, after=after, limit=_ROWS + 1) if name else asked, list[JobInfo]
    )
    found, has_more = found[:_ROWS], len(found) > _ROWS
    near = await node.ask(requests.GetNearNames(job=name), NearNames) if name and not found else None
    details = await node.ask(requests.GetJobDetails(jobs=[job.name for job in found]), list[JobDetails])
    by_name = {one.name: one for one in details}
    return frame.render(
        "jobs.html",
        "Jobs",
        jobs=[(job, by_name[job.name]) for job in found if job.name in by_name],
        has_more=has_more,
        near=near.jobs if near else [],
        paused_jobs=frame.paused("job"),
        group="" if name else group,
        name=name,
        after=after,
    )


async def describe(node: AsyncClient, name: str) -> tuple[JobInfo, JobDetails]:
    info, details = await asyncio.gather(
        node.job(name).info(), node.ask(requests.GetJobDetails(jobs=[name]), list[JobDetails])
    )
    if not details:
        raise NotFound(f"job {name!r} has just been removed")
    return info, details[0]


@router.get("/job")
async def job(frame: Frame, node: Node, name: Filter) -> Response:
    try:
        info, details = await describe(node, name)
    except NotFound as error:  # runs can outlive their job, and link to it
        return frame.render("no_job.html", "No such job", 404, name=name, message=str(error))
    why, stats, recent, failures = await asyncio.gather(
        node.job(name).why(),
        node.ask(requests.GetStats(brief=True), Stats),
        node.ask(requests.GetSpans(which="ended", job=name, limit=durations.MOST_RUNS), Spans),
        node.ask(requests.ListFailures(job=name, limit=_FAILURES), Failures),
    )
    return frame.render(
        "job.html",
        name,
        job=info,
        details=details,
        why=await sentences.in_pieces(node, why),
        counts=stats.runs.get(name, {}),
        recent=durations.Durations(recent.spans),
        failures=failures,
        form=JobForm(info, details),
        paused_jobs=frame.paused("job"),
    )
