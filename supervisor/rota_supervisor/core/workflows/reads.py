"""Answering requests that read a workflow's steps, its children and their results."""

from __future__ import annotations

from msgspec import Raw

from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_protocol.messages.steps import ResultPage, StepPage
from rota_protocol.values import codec
from rota_supervisor.core.context import Context
from rota_supervisor.core.reports.run_info import step_info
from rota_supervisor.core.runs import lookup

LAST_ID = 2**63 - 1
_ROWS_PER_PAGE = 10_000
# A result may be large, so only this many of those are read at a time.
_LARGE_AT_ONCE = 8


def steps(context: Context, request: requests.ListSteps) -> StepPage:
    rows = context.store.workflows.steps(request.id, request.after, _ROWS_PER_PAGE, requests.PAGE_BYTES)
    if not rows:
        lookup.existing_run(context, request.id)
    is_full = (
        len(rows) == _ROWS_PER_PAGE or sum(len(row.result or b"") for row in rows) >= requests.PAGE_BYTES
    )
    return StepPage(list(map(step_info, rows)), not is_full)


def child_ids(context: Context, request: requests.ListChildren) -> list[int]:
    lookup.existing_run(context, request.id)
    if request.among is not None:
        found = context.store.history.runs(request.among).get().values()
        return sorted(run.id for run in found if run.parent == request.id and run.id > request.after)
    # Another node may end a child between the two reads, which is why those that have not ended come first.
    children = [
        child.id
        for have_ended in (False, True)
        for child in context.store.workflows.children(
            request.id, have_ended, request.after, LAST_ID, requests.MAX_PAGE
        )
    ]
    return sorted(set(children))[: requests.MAX_PAGE]


def results(context: Context, request: requests.GetResults) -> ResultPage:
    store = context.store
    if not (found := store.workflows.waits(keys=[(request.id, request.step, 0)])):
        raise NotFound(f"run {request.id} has no step {request.step!r}")
    step = found[0].step
    after = max(request.after, step.first_child - 1)
    rows = store.workflows.children(step.run, True, after, step.last_child, _ROWS_PER_PAGE)
    succeeded = [child for child in rows if child.state is State.SUCCEEDED]
    large = [child.id for child in reversed(succeeded) if child.result is None]
    page, size, read = ResultPage([], [], None), 0, {}
    for child in succeeded:
        if child.result is None and child.id not in read:
            read = store.history.runs(large[-_LARGE_AT_ONCE:], whole=True).get()
            del large[-_LARGE_AT_ONCE:]
        result = (read[child.id].result if child.result is None else child.result) or codec.NIL
        page.ids.append(child.id)
        page.results.append(Raw(result))
        if (size := size + len(result)) >= requests.PAGE_BYTES:
            page.after = child.id
            return page
    page.after = rows[-1].id if len(rows) == _ROWS_PER_PAGE else None
    return page
