"""One level of a workflow's tree: its steps in time, some children of each, and what it waits for."""

from __future__ import annotations

import msgspec

from rota_protocol.messages import requests
from rota_protocol.messages.history import Branch, Child, Tree
from rota_protocol.messages.model import FINAL
from rota_supervisor.core.context import Context
from rota_supervisor.core.reports.run_info import step_info
from rota_supervisor.core.runs import lookup
from rota_supervisor.store.run_records import RunRow
from rota_supervisor.store.workflows import StepRow

_MOST_WAITS = 20
# The steps of one answer share these numbers of children.
_LOOKED_AT = 3000
_SHOWN = 1000


def describe(context: Context, request: requests.GetTree) -> Tree:
    reports = context.store.reports
    page = reports.steps(request.id, request.after, request.limit + 1)
    awaited = reports.steps(request.id, 0, _MOST_WAITS, awaited=True)
    run = lookup.existing_run(context, request.id)
    steps = page.get()[: request.limit]
    waits = [] if run.state in FINAL else awaited.get()
    branches = _branches(context, run, {step.position: step for step in steps + waits}, request.children)
    return Tree(
        now=context.now.wall,
        run=_as_child(run),
        branches=[branches[step.position] for step in steps],
        after=steps[-1].position if len(page.get()) > request.limit else None,
        waits=[branches[step.position] for step in waits],
    )


def _branches(context: Context, run: RunRow, steps: dict[int, StepRow], shown: int) -> dict[int, Branch]:
    store = context.store
    parents = [step for step in steps.values() if step.children]
    shown = min(shown, _SHOWN // max(1, len(parents)))
    most = _LOOKED_AT // max(1, len(parents))
    asked = {step.position: store.reports.children(step, shown, most) for step in parents}
    infos = {position: step_info(step) for position, step in steps.items()}
    # A step that has ended names its failed children, however far down the line they are.
    failed_ids = [child for info in infos.values() for child in info.failed[:shown]]
    failed = store.history.runs(failed_ids).get() if failed_ids else {}
    branches = {}
    for position, step in steps.items():
        seen, unfinished = asked[position].get() if step.children else ([], 0)
        named = [_as_child(failed[child]) for child in infos[position].failed[:shown] if child in failed]
        chosen = list({child.id: child for child in named + seen}.values())[:shown]
        branches[position] = Branch(
            step=infos[position],
            is_awaited=bool(step.is_awaited) and step.ended is None and run.state not in FINAL,
            messages=msgspec.json.decode(step.messages or "[]"),
            children=sorted(chosen, key=lambda child: child.id),
            unfinished=unfinished,
            has_more_unfinished=unfinished == most < step.children,
        )
    return branches


def _as_child(run: RunRow) -> Child:
    return Child(run.id, run.job, run.state, run.key, run.created, run.started, run.ended, run.steps)
