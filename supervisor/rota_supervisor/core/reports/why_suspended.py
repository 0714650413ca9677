"""The part of `why` that says what a suspended run waits for."""

from __future__ import annotations

import shlex
from collections.abc import Callable

import msgspec

from rota_protocol.messages.steps import StepKind
from rota_protocol.values.text import counted
from rota_supervisor.core.context import Context
from rota_supervisor.store.run_records import RunRow
from rota_supervisor.store.workflows import StepRow

_WAITS_NAMED = 3
_CHILDREN_COUNTED = 1000


def explain(
    context: Context, run: RunRow, show_time: Callable[[float], str], why_child: Callable[[int], str]
) -> str:
    waits = context.store.workflows.waits([run.id])
    steps = sorted((wait.step for wait in waits if wait.step.is_awaited), key=lambda step: step.position)
    parts = [_one(context, step, show_time, why_child) for step in steps[:_WAITS_NAMED]]
    if others := len(steps[_WAITS_NAMED:]):
        parts.append(f"it has {others:,} more waits")
    if unread := context.store.workflows.unread(run.id)[0]:
        parts.append(f"it has {counted(unread, 'unread message')} that it does not wait for")
    return "; also, ".join(parts) or "it is about to go on"


def _one(
    context: Context, step: StepRow, show_time: Callable[[float], str], why_child: Callable[[int], str]
) -> str:
    until = "" if step.until is None else f" until {show_time(step.until)}"
    if step.kind is StepKind.SLEEP:
        return f"it sleeps in step {step.name!r}{until}; `rota reschedule {step.run}` wakes it now"
    if step.kind is StepKind.RECEIVE:
        names = msgspec.json.decode(step.messages or "[]")
        listed = " or ".join(map(repr, names))
        return f"it waits for the message {listed}{until}; `rota send {step.run} {shlex.quote(names[0])}` sends that"
    unended = context.store.workflows.children(
        step.run, False, step.first_child - 1, step.last_child, _CHILDREN_COUNTED
    )
    if not unended:
        return f"the children of step {step.name!r} have ended"
    at_least = "at least " if len(unended) == _CHILDREN_COUNTED < step.children else ""
    which = (
        "its child" if step.children == 1 else f"{at_least}{len(unended):,} of its {step.children:,} children"
    )
    return f"step {step.name!r} waits for {which}; {why_child(unended[0].id)}"
