"""The store's rows as clients see them. Users' values pass through still encoded."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw

from rota_protocol.jobs.options import Options
from rota_protocol.jobs.submit_options import decode_stored
from rota_protocol.messages.model import Attempt, RunInfo, State
from rota_protocol.messages.steps import Step
from rota_protocol.values import codec, failures, times
from rota_protocol.values.secrets import Places, hide_arguments
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.store.run_records import AttemptRow, RunRow
from rota_supervisor.store.workflows import StepRow

_split_call = msgspec.msgpack.Decoder(tuple[Raw, Raw]).decode


def moment(epoch_s: float | None) -> datetime | None:
    return None if epoch_s is None else times.moment(epoch_s)


def _call(payload: bytes, has_succeeded: bool, secret: Places) -> tuple[Any, Any]:
    """No scheduler has checked what was submitted in SQL. What cannot be read shows as no arguments."""
    try:
        if secret or codec.is_json(payload):
            return _split_call(codec.encode_call(*hide_arguments(codec.decode_call(payload), secret)))
        if not has_succeeded:
            codec.decode_call(payload)
        return _split_call(payload)
    except Exception:
        return [], {}


def run_info(
    run: RunRow, spec: JobSpec | None, progress: tuple[float, float | None] | None = None, brief: bool = False
) -> RunInfo:
    """`spec` is the job as it was last known. `brief` leaves out the arguments and the result.

    Otherwise the row must be whole.
    """
    options = decode_stored(run.options or "{}")
    call: tuple[Any, Any] = [], {}
    if run.payload and not brief:
        secret = {*(options.secret or ()), *(spec.secret_places(run.payload) if spec and spec.secret else ())}
        call = _call(run.payload, run.state is State.SUCCEEDED, secret)
    return RunInfo(
        id=run.id,
        job=run.job,
        state=run.state,
        key=run.key,
        attempts=run.attempts,
        due=times.moment(run.due),
        started=moment(run.started),
        ended=moment(run.ended),
        result=Raw(run.result) if run.result and not brief else None,
        error=str(failures.unpack(run.error)) if run.error else None,
        args=call[0],
        kwargs=call[1],
        priority=run.priority,
        unique=run.unique_name,
        created=times.moment(run.created),
        worker=run.worker,
        error_class=failures.unpack(run.error).class_path if run.error else None,
        expires=moment(run.expires),
        progress=progress,
        headers=options.headers or {},
        parent=run.parent,
    )


def step_info(step: StepRow) -> Step:
    return Step(
        name=step.name,
        kind=step.kind,
        position=step.position,
        started=times.moment(step.started),
        ended=moment(step.ended),
        result=Raw(step.result) if step.result else None,
        until=moment(step.until),
        number=step.number,
        message=step.message,
        children=step.children,
        failed=msgspec.json.decode(step.failed) if step.failed else [],
    )


def attempt(row: AttemptRow) -> Attempt:
    error = failures.unpack(row.error)
    started, ended = times.moment(row.started), times.moment(row.ended)
    return Attempt(row.number, started, ended, str(error), error.class_path, row.worker)


def schedule_text(options: Options) -> str | None:
    if options.interval:
        basis = {"end": "", "start": " from start to start", "grid": " on a grid"}[options.interval_from]
        return f"every {times.format_duration(options.interval)}{basis}"
    if options.next_delay:
        return "by next_delay"
    if options.fires_at_start:
        return "@reboot"
    calendar = options.cron or options.schedule
    return f"{calendar} ({options.timezone})" if calendar and options.timezone else calendar
