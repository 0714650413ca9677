"""Putting a message in the mailboxes of runs."""

from __future__ import annotations

from rota_protocol.errors import NotFound, Refused
from rota_protocol.jobs.options import check_name
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL
from rota_protocol.messages.steps import MAX_MESSAGE_BYTES, MAX_UNREAD, MAX_UNREAD_BYTES
from rota_protocol.values import codec
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.interface import disk_full


def send(context: Context, pruning: Pruning, wakes: Wakes, request: requests.SendMessage) -> list[int]:
    store, value = context.store, bytes(request.value)
    check_name(request.name, "a message's name")
    _check_value(value)
    ids = _receivers(context, request)
    for run_id in ids:
        count, size = store.workflows.unread(run_id)
        if count >= MAX_UNREAD or size + len(value) > MAX_UNREAD_BYTES:
            raise Refused(
                f"the mailbox of run {run_id} is full; the limits are {MAX_UNREAD:,} unread messages "
                f"and {MAX_UNREAD_BYTES // 2**20} MB"
            )
    if not pruning.make_room(len(value) * len(ids)) or store.refusal:
        raise Refused(store.refusal or disk_full(store.location))
    store.workflows.send(ids, request.name, value, context.now.wall)
    wakes.to_check.update(ids)
    return ids


def _check_value(value: bytes) -> None:
    """One that cannot be read would fail its run at every replay."""
    if len(value) > MAX_MESSAGE_BYTES:
        raise Refused(
            f"the message is {len(value):,} bytes, over the limit of {MAX_MESSAGE_BYTES // 2**20} MB"
        )
    try:
        decoded = codec.decode(value)
    except Exception as error:
        raise Refused(f"the message cannot be read: {error}") from None
    codec.encode(decoded, "the message")


def _receivers(context: Context, request: requests.SendMessage) -> list[int]:
    if request.id is not None and request.unique is None:
        run = lookup.existing_run(context, request.id, lock=True)
        if run.state in FINAL:
            raise Refused(f"run {run.id} has ended ({run.state}), and receives no more messages")
        return [run.id]
    if request.id is not None or request.unique is None:
        raise Refused("give either a run's id or its unique name")
    runs = context.store.history.runs(context.store.workflows.unfinished(request.unique), lock=True).get()
    if ids := sorted(run.id for run in runs.values() if run.state not in FINAL):
        return ids
    raise NotFound(f"no unfinished run was submitted under the name {request.unique!r}")
