"""Triggering, enabling and disabling a job or a group, and submitting a job from its form."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response
from msgspec import Struct

from rota_protocol.client import conversions
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.values import codec
from rota_protocol.values.text import counted
from rota_supervisor.gateways.web.dashboard.actions.press import Press
from rota_supervisor.gateways.web.dashboard.job_form import JobForm
from rota_supervisor.gateways.web.dashboard.pages.jobs import describe

router = APIRouter()


class JobOrGroup(Struct, forbid_unknown_fields=True, kw_only=True):
    job: requests.Name | None = None
    group: requests.Name | None = None

    def __str__(self) -> str:
        return self.job or f"group {self.group}"


class Switch(JobOrGroup, kw_only=True):
    enabled: bool


@router.post("/trigger")
async def trigger(press: Press) -> Response:
    which = await press.read(JobOrGroup)
    ids = await press.change(requests.Trigger(job=which.job, group=which.group), list[int])
    if not ids:
        cause = "its list of tasks is empty" if which.job else "its jobs are disabled, or have no tasks"
        raise Refused(f"{which} made no run: {cause}")
    if len(ids) == 1:
        return press.done_to_run(
            f"Triggered {which}: run {ids[0]}.{await press.note_on_pause(ids[0])}", ids[0]
        )
    note = await press.note_on_pause(ids[0]) if which.job else ""
    link = press.links.page("/runs", job=which.job, before=max(ids) + 1)
    return press.done(f"Triggered {which}: {counted(len(ids), 'run')}.{note}", link, "Open the runs")


@router.post("/switch")
async def switch(press: Press) -> Response:
    which = await press.read(Switch)
    change = requests.SetEnabled(job=which.job, group=which.group, enabled=which.enabled)
    under_way = await press.change(change, dict[str, int])
    if which.enabled:
        message = f"Enabled {which}." + " Its schedule goes on once the current occurrence has ended." * bool(
            under_way
        )
    else:
        message = f"Disabled {which}. No schedule starts it, but runs that are submitted still start."
        message += " The current occurrence was left to end." * bool(under_way)
    link = press.links.job(which.job) if which.job else press.links.page("/jobs", group=which.group)
    return press.done(message, link, f"Open {which}")


@router.post("/submit")
async def submit(press: Press) -> Response:
    typed = await press.read(dict[str, str])
    job, details = await describe(press.node, typed.get("job", ""))
    args, kwargs = JobForm(job, details).read(typed)
    options: dict[str, Any] = {
        name: text for name in ("key", "unique", "delay") if (text := typed.get(name, "").strip())
    }
    if "delay" in options and conversions.is_time(options["delay"]):
        options["at"] = options.pop("delay")
    change = conversions.submit_request(job.name, [codec.encode_call(args, kwargs)], options)
    stored = await press.change(change, requests.Submitted)
    (run_id,) = stored.ids
    if stored.existed:
        return press.done_to_run(f"Submitted nothing: run {run_id} already has that unique name.", run_id)
    return press.done_to_run(
        f"Submitted run {run_id} of {job.name}.{await press.note_on_pause(run_id)}", run_id
    )
