"""The list of runs, with its filters."""

from __future__ import annotations

import asyncio
from dataclasses import asdict, dataclass
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Query, Response

from rota_protocol.client import conversions
from rota_protocol.client.aio import AsyncClient, find_within
from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.messages.history import Failures, NearNames
from rota_protocol.messages.model import FINAL, RunInfo, State
from rota_protocol.messages.selections import Found, RunFilter
from rota_protocol.messages.stats import Stats
from rota_supervisor.gateways.web.api.runs import Before, Filter
from rota_supervisor.gateways.web.context import MAX_ID, Node
from rota_supervisor.gateways.web.dashboard.frame import Frame

router = APIRouter()

_ROWS = 50
_NAMES_OFFERED = 200
# A search first shows what it finds at once. The script then asks for the `whole` of it.
_QUICK_SEARCH_S = 0.03
_WHOLE_SEARCH_S = 8.0


@dataclass
class Typed:
    """The filters as they stand in the address."""

    state: Filter = ""
    job: Filter = ""
    key: Filter = ""
    unique: Filter = ""
    error: Filter = ""
    since: Filter = ""
    until: Filter = ""
    cause: Filter = ""
    parent: Annotated[int | None, Query(ge=0, le=MAX_ID)] = None

    def as_filter(self) -> RunFilter:
        texts = (self.state, self.job, self.key, self.since, self.until, self.error)
        state, job, key, since, until, error = (text or None for text in texts)
        return conversions.run_filter(
            state,
            job,
            key,
            since,
            until,
            error,
            parent=self.parent,
            unique=self.unique or None,
            cause=self.cause or None,
        )


@router.get("/runs")
async def runs(
    frame: Frame, node: Node, typed: Annotated[Typed, Depends()], before: Before = None, whole: bool = False
) -> Response:
    values: dict[str, object] = {"before": before, "whole": whole}
    try:
        await _trim(node, typed)
        where = typed.as_filter()
        budget_s = _WHOLE_SEARCH_S if whole else _QUICK_SEARCH_S
        found, stats = await asyncio.gather(
            find_within(node, msgspec.structs.replace(where, before=before), _ROWS + 1, True, budget_s),
            node.ask(requests.GetStats(brief=True), Stats),
        )
    except Refused as refusal:
        return frame.render("runs.html", "Runs", 400, refusal=str(refusal), query=asdict(typed), names=[])
    chosen = [counts for name, counts in stats.runs.items() if where.job in (None, name)]
    # The node keeps counts by job and state, and by nothing else.
    is_counted = where == RunFilter(state=where.state, job=where.job)
    counts = {state: sum(own.get(state, 0) for own in chosen) for state in State} if is_counted else {}
    failures = await node.ask(requests.ListFailures(cause=where.cause), Failures) if where.cause else None
    near = NearNames([], [])
    if not found.runs and (typed.job or typed.key):
        near = await node.ask(requests.GetNearNames(job=typed.job, key=typed.key), NearNames)
    values |= {
        "refusal": None,
        "query": asdict(typed),
        "where": where,
        "runs": found.runs[:_ROWS],
        "has_older": len(found.runs) > _ROWS,
        "unfinished": found if found.before and len(found.runs) <= _ROWS else None,
        "counts": counts,
        "failures": failures,
        "near": near,
        "names": sorted(stats.runs)[:_NAMES_OFFERED],
        "actions": _actions(where, found, counts),
    }
    return frame.render("runs.html", "Runs", 200, **values)


async def _trim(node: AsyncClient, typed: Typed) -> None:
    """Spaces around a name are taken for a slip, unless some run has them in its name."""
    for name in ("state", "error", "since", "until"):
        setattr(typed, name, getattr(typed, name).strip())
    for name in ("job", "key", "unique"):
        if (text := getattr(typed, name)) != text.strip():
            found = await find_within(node, RunFilter(**{name: text}), 1, True, _QUICK_SEARCH_S)
            setattr(typed, name, text if found.runs else text.strip())


def _actions(where: RunFilter, found: Found, counts: dict[State, int]) -> list[str]:
    """Those that could change a run of the list."""
    seen = {run.state for run in found.runs} | {state for state, count in counts.items() if count}
    # Without counts, nothing is known of the runs beyond the page.
    states = set(State) if found.runs and found.before and not counts else seen
    states &= {where.state} if where.state else states
    can_retry = State.FAILED in states or (where.state is State.CANCELLED and bool(states))
    can_retry |= where.state is State.SCHEDULED and any(map(is_in_back_off, found.runs))
    can_cancel = where != RunFilter() and bool(states - FINAL)
    return ["retry"] * can_retry + ["cancel"] * can_cancel


def is_in_back_off(run: RunInfo) -> bool:
    """A workflow that sleeps is `scheduled` after an attempt too, but has no error."""
    return run.state is State.SCHEDULED and run.attempts > 0 and run.error is not None
