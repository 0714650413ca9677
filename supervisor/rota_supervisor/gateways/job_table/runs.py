"""The runs that stand for rows, as the node tells of them."""

from __future__ import annotations

import msgspec

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.job_table import DECLINED, JOB, STDERR_HEADING, Row
from rota_protocol.messages.model import RunInfo, State
from rota_protocol.values.text import first_line


def row_of(run: RunInfo) -> Row | None:
    """None for a run that someone submitted by hand with arguments that name no row."""
    try:
        return msgspec.convert(run.kwargs, Row) if run.job == JOB else None
    except msgspec.ValidationError:
        return None


async def find(client: AsyncClient, run_id: int, row: Row) -> RunInfo | None:
    """None if the run has been pruned, or the store replaced."""
    try:
        run = await client.run(run_id).info()
    except NotFound:
        return None
    return run if (named := row_of(run)) and named.jobid == row.jobid else None


async def was_declined(client: AsyncClient, run: RunInfo) -> bool:
    """Whether the run cancelled itself, on finding that the row was no longer its to claim."""
    if run.state is not State.CANCELLED or run.started is None:
        return False
    output = await client.ask(requests.GetOutput(id=run.id), requests.OutputPart)
    return DECLINED.encode() in output.data


def error_message(run: RunInfo | None) -> str | None:
    """What an ended run leaves in its row; None if it succeeded."""
    if run is None:
        return "Rota no longer has a record of how the program ended"
    if run.state is State.SUCCEEDED:
        return None
    error = run.error or str(run.state)
    cause = first_line(error, 500)
    _, heading, stderr = error.partition(f"\n{STDERR_HEADING}")
    return (cause.partition(": ")[2] or cause) + (heading + stderr.rstrip() if heading else "")
