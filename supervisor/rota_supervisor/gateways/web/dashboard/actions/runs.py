"""Cancelling, retrying and starting one run, and sending it a message."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from fastapi import APIRouter, Response
from msgspec import Struct
from msgspec.structs import replace

from rota_protocol.client import conversions
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import RunInfo, State
from rota_protocol.values import times
from rota_supervisor.gateways.web.dashboard.actions.press import Press
from rota_supervisor.gateways.web.dashboard.job_form import text_or_json

router = APIRouter()

_WAIT_FOR_STOP_S = 1.0


class OneRun(Struct, forbid_unknown_fields=True):
    id: requests.Number


class RunAsShown(OneRun):
    """The node refuses to act on a run that has moved on since the page showed it."""

    state: State
    attempts: requests.Number
    due: float | None = None
    is_confirmed: bool = False

    @property
    def expectations(self) -> dict[str, Any]:
        return {"expected_state": self.state, "expected_attempts": self.attempts, "expected_due": self.due}


class Message(OneRun):
    name: requests.Name
    value: str = ""


@router.post("/cancel")
async def cancel(press: Press) -> Response:
    run_id = (await press.read(OneRun)).id
    if not await press.change(requests.Cancel(id=run_id), bool):
        state = (await press.node.run(run_id).info()).state
        raise Refused(f"run {run_id} had already ended ({state}); nothing was changed")
    with contextlib.suppress(TimeoutError):
        state = (await press.node.run(run_id).wait(_WAIT_FOR_STOP_S)).state
        if state is State.CANCELLED:
            return press.done_to_run(f"Cancelled run {run_id}.", run_id)
        return press.done_to_run(f"Run {run_id} {state} before it could be stopped.", run_id)
    return press.done_to_run(f"Asked run {run_id} to stop. It is killed if it does not.", run_id)


@router.post("/retry")
async def retry(press: Press) -> Response:
    shown = await press.read(RunAsShown)
    run = await press.node.run(shown.id).info()
    if run.state is shown.state is State.CANCELLED and _early_s(run) > 1 and not shown.is_confirmed:
        return _ask_about_early_start(press, run, shown)
    await press.change(requests.RetryRun(id=run.id, **shown.expectations), object)
    return press.done_to_run(f"Put run {run.id} back in line.{await press.note_on_pause(run.id)}", run.id)


@router.post("/start")
async def start_now(press: Press) -> Response:
    shown = await press.read(RunAsShown)
    run = await press.node.run(shown.id).info()
    if run.state is shown.state and not shown.is_confirmed:
        return _ask_about_early_start(press, run, shown)
    await press.change(requests.Reschedule(id=run.id, **shown.expectations), object)
    return press.done_to_run(f"Made run {run.id} due now.{await press.note_on_pause(run.id)}", run.id)


def _early_s(run: RunInfo) -> int:
    return max(0, round(run.due.timestamp() - time.time()))


def _ask_about_early_start(press: Press, run: RunInfo, shown: RunAsShown) -> Response:
    detail = f"Its time comes only in {times.format_duration(_early_s(run))}."
    question = f"Start run {run.id} of {run.job} early?"
    return press.ask(question, detail, "Start it now", replace(shown, is_confirmed=True))


@router.post("/send")
async def send(press: Press) -> Response:
    message = await press.read(Message)
    value = text_or_json(message.value) if message.value.strip() else None
    await press.change(conversions.send_request(message.name, value, message.id, None), list[int])
    return press.done_to_run(f"Sent {message.name} to run {message.id}.", message.id)
