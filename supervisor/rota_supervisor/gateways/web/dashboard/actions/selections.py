"""Retrying or cancelling all the runs that match a filter. It counts them first, and asks."""

from __future__ import annotations

import contextlib

from fastapi import APIRouter, Response
from msgspec import Struct

from rota_protocol.client.aio import count_within
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, Changed, RunFilter
from rota_protocol.values.text import counted
from rota_supervisor.gateways.web.dashboard.actions.press import Press

router = APIRouter()

_LONGEST_COUNT_S = 20.0
_LONGEST_WAIT_S = 10.0
_CONSEQUENCES = {
    ("retry", State.CANCELLED): "Each starts now, even a timer whose time has not come.",
    ("retry", State.SCHEDULED): "Their back-off ends now.",
    ("cancel", State.RUNNING): "They are stopped in the middle of their work.",
    ("cancel", None): "Any that is running is stopped.",
}


class Selection(Struct, forbid_unknown_fields=True):
    action: Action
    where: RunFilter
    is_confirmed: bool = False
    # How many runs the question named.
    counted: requests.Number = 0


@router.post("/change-many")
async def change_many(press: Press) -> Response:
    selection = await press.read(Selection)
    action, where = selection.action, selection.where
    if not selection.is_confirmed:
        return await _count_and_ask(press, action, where)
    changed = await press.change(requests.ChangeRuns(action=action, where=where), Changed)
    if changed.selection is not None:
        with contextlib.suppress(TimeoutError):
            asked = requests.WaitSelection(selection=changed.selection)
            changed = await press.node.ask(asked, Changed, _LONGEST_WAIT_S)
    message = f"{'Retried' if action == 'retry' else 'Cancelled'} {counted(changed.count, 'run')}."
    if not changed.done:
        message = f"Began to {action} the runs. The node goes on with it by itself."
    elif changed.skipped:
        message += f" Left out {changed.skipped:,}, whose jobs have too many occurrences waiting."
    elif changed.count < selection.counted:
        message += f" The other {selection.counted - changed.count:,} had moved on since the count."
    if action == "retry" and changed.count:
        message += await press.note_on_pauses(where.job, where.key)
    state = State.CANCELLED if action == "cancel" else None
    link = press.links.page("/runs", state=state, job=where.job, key=where.key, parent=where.parent)
    return press.done(message, link, "Open the runs")


async def _count_and_ask(press: Press, action: Action, where: RunFilter) -> Response:
    found = await count_within(press.node, action, where, _LONGEST_COUNT_S)
    if found.before is None and not found.count:
        raise Refused(f"no run that matches is left to {action}; nothing was changed")
    state = where.state or (State.FAILED if action == "retry" else "unfinished")
    at_least = "" if found.before is None else "at least "
    question = f"{action.capitalize()} {at_least}{counted(found.count, f'{state} run')}?"
    detail = f"{await _in_words(press, where)} {_CONSEQUENCES.get((action, where.state), '')}".strip()
    yes = f"{action.capitalize()} {'them' if at_least else counted(found.count, 'run')}"
    # The count's own filter leaves out whatever is submitted or fails from now on.
    return press.ask(
        question, detail, yes, Selection(action, found.where, is_confirmed=True, counted=found.count)
    )


async def _in_words(press: Press, where: RunFilter) -> str:
    parts = [f"of {where.job}" if where.job else "of any job"]
    if where.cause:
        groups = (await press.node.ask(requests.ListFailures(cause=where.cause), Failures)).groups
        parts = [
            f"of {group.job} whose last attempt failed with {group.error_type}" for group in groups
        ] or parts
    named = {"the key": where.key, "the unique name": where.unique, "an error that has": where.error}
    parts += [f"with {what} “{text}”" for what, text in named.items() if text]
    if where.parent:
        parts.append(f"among the children of run {where.parent}")
    if (where.since, where.until, where.since_ago, where.until_ago) != (None,) * 4:
        parts.append("in the chosen time")
    return f"These are the runs {', '.join(parts)}."
