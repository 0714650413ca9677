"""The page of one run."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import NotFound
from rota_protocol.messages import requests
from rota_protocol.messages.history import Child, Tree
from rota_protocol.messages.model import FINAL, RunInfo, State
from rota_protocol.messages.steps import StepKind, StepPage
from rota_supervisor.gateways.web.context import MAX_ID, Node, RunId
from rota_supervisor.gateways.web.dashboard import sentences
from rota_supervisor.gateways.web.dashboard.frame import Frame
from rota_supervisor.gateways.web.dashboard.pages.runs import is_in_back_off
from rota_supervisor.gateways.web.dashboard.pictures.workflow import Workflow

router = APIRouter()

_STEPS = 40
_CHILDREN = 6
_CHILDREN_UNFOLDED = 4
_STEPS_OF_A_CHILD = 8
_ATTEMPTS = 20


@router.get("/runs/{id}")
async def run(
    frame: Frame, node: Node, run_id: RunId, after: Annotated[int, Query(ge=0, le=MAX_ID)] = 0
) -> Response:
    handle = node.run(run_id)
    info = await handle.info()  # first, so that the output of a run shown as ended is all there
    why, earlier, output, tree = await asyncio.gather(
        handle.why(),
        handle.attempts(),
        node.ask(requests.GetOutput(id=run_id, offset=MAX_ID, with_attempts=True), requests.OutputPart),
        node.ask(requests.GetTree(id=run_id, after=after, limit=_STEPS, children=_CHILDREN), Tree),
    )
    waits = [] if info.state in FINAL else tree.waits
    return frame.render(
        "run.html",
        f"Run {run_id}",
        run=info,
        is_over=info.state in FINAL,
        why=await sentences.in_pieces(node, why),
        earlier=earlier[-_ATTEMPTS:],
        attempts_left_out=len(earlier[:-_ATTEMPTS]),
        output=output,
        headings=_output_headings(info, output.attempts, len(earlier)),
        can_retry=info.state in (State.FAILED, State.CANCELLED) or (is_in_back_off(info) and not waits),
        is_timer=info.state is State.SCHEDULED and not waits and not is_in_back_off(info),
        is_asleep=info.state is State.SCHEDULED
        and {wait.step.kind for wait in waits if wait.step.until} == {StepKind.SLEEP},
        messages=list(dict.fromkeys(name for wait in waits for name in wait.messages)),
        tree=tree,
        after=after,
        workflow=Workflow(tree, await _subtrees(node, tree)) if tree.run.steps else None,
        results=await _results(node, tree),
    )


def _output_headings(run: RunInfo, ends: list[tuple[int, int]], earlier: int) -> list[tuple[int, str]]:
    """The offset at which each attempt's output begins, and what to call it."""
    if not ends:
        return []
    titles = [f"Attempt {number}" for number, _ in ends] + [f"Attempt {max(run.attempts, 1)}"]
    if len(ends) < earlier:  # an older version stored the first attempts, and not where their output ends
        titles[0] += ", and those before it"
    return list(zip([0, *(end for _, end in ends)], titles, strict=True))


async def _subtrees(node: AsyncClient, tree: Tree) -> dict[int, Tree]:
    """Those of a few descendants, level by level."""
    found: dict[int, Tree] = {}
    folded = deque(_workflows_among_children(tree))
    while folded and len(found) < _CHILDREN_UNFOLDED:
        child = folded.popleft()
        latest = max(0, child.steps - _STEPS_OF_A_CHILD)
        asked = requests.GetTree(id=child.id, after=latest, limit=_STEPS_OF_A_CHILD, children=_CHILDREN // 2)
        with contextlib.suppress(NotFound):
            found[child.id] = await node.ask(asked, Tree)
            folded += _workflows_among_children(found[child.id])
    return found


def _workflows_among_children(tree: Tree) -> list[Child]:
    children = [child for branch in tree.branches for child in branch.children if child.steps]
    return sorted(children, key=lambda child: child.state is State.SUCCEEDED)


async def _results(node: AsyncClient, tree: Tree) -> dict[int, Any]:
    """By position. A long workflow's are left to the API, as they can only be read in large pages."""
    if not 0 < tree.run.steps <= _STEPS:
        return {}
    page = await node.ask(requests.ListSteps(id=tree.run.id), StepPage)
    return {
        step.position: step.result for step in page.steps if step.result is not None and not step.children
    }
