"""A workflow's steps and children as the rows of a tree, on one axis of time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rota_protocol.messages.history import Branch, Child, Tree
from rota_protocol.messages.model import FINAL, State
from rota_protocol.messages.steps import StepKind
from rota_protocol.values.text import counted
from rota_supervisor.gateways.web.dashboard.pictures.time_axis import TimeAxis


@dataclass(kw_only=True)
class Row:
    """A step, a child, or a note of what is left out."""

    id: str
    depth: int
    # The run that the step belongs to, or that has more than is shown.
    run: int
    branch: Branch | None = None
    child: Child | None = None
    left_out: str = ""
    # The name of a state, for its colour.
    tone: str = "idle"
    outcome: str = ""
    started: float | None = None
    ended: float | None = None
    is_open: bool = False


class Workflow:
    def __init__(self, tree: Tree, subtrees: Mapping[int, Tree]) -> None:
        """`subtrees` are those of some descendants, by their ids."""
        self._subtrees = subtrees
        self._now = tree.now
        self.rows = list(self._steps(tree, 0))
        moments = [at for row in self.rows for at in (row.started, row.ended) if at is not None]
        self.axis = TimeAxis(min(moments, default=tree.now), max(moments, default=tree.now))

    def _steps(self, tree: Tree, depth: int) -> Iterator[Row]:
        run = tree.run
        for branch in tree.branches:
            step = branch.step
            is_open = step.ended is None and branch.is_awaited and run.state not in FINAL
            tone, outcome = _outcome(branch, is_open)
            row_id = f"step-{run.id}-{step.position}"
            yield Row(
                id=row_id,
                depth=depth,
                run=run.id,
                branch=branch,
                tone=tone,
                outcome=outcome,
                started=step.started.timestamp(),
                ended=step.ended.timestamp() if step.ended else self._now if is_open else run.ended,
                is_open=is_open,
            )
            for child in branch.children:
                yield from self._child(child, depth + 1)
            if (more := step.children - len(branch.children)) > 0:
                yield Row(id=f"{row_id}-more", depth=depth + 1, run=run.id, left_out=f"{more:,} more")

    def _child(self, child: Child, depth: int) -> Iterator[Row]:
        is_open = child.state not in FINAL
        # A workflow's `started` is only that of its latest pass, and a run that waits has not started.
        has_own_start = not child.steps and child.state in (*FINAL, State.RUNNING)
        yield Row(
            id=f"child-{child.id}",
            depth=depth,
            run=child.id,
            child=child,
            tone=child.state,
            outcome=child.state,
            started=child.started if has_own_start else child.created,
            ended=self._now if is_open else child.ended,
            is_open=is_open,
        )
        if subtree := self._subtrees.get(child.id):
            yield from self._steps(subtree, depth + 1)


def _outcome(branch: Branch, is_open: bool) -> tuple[str, str]:
    step = branch.step
    if is_open and step.kind is StepKind.SLEEP:
        return "scheduled", "sleeps"
    if is_open and step.kind is StepKind.RECEIVE:
        return "blocked", f"waits for {' or '.join(branch.messages)}"
    if is_open:
        at_least = "at least " if branch.has_more_unfinished else ""
        return "blocked", f"waits for {at_least}{branch.unfinished:,} of {counted(step.children, 'run')}"
    if step.ended is None:
        return "cancelled", "unfinished"
    if step.failed:
        return "failed", f"{len(step.failed):,} of {counted(step.children, 'run')} did not succeed"
    if step.kind is StepKind.RECEIVE:
        return ("cancelled", "timed out") if step.message is None else ("succeeded", f"got {step.message}")
    if step.kind is StepKind.SLEEP:
        return "scheduled", "slept"
    return "succeeded", f"{counted(step.children, 'run')} succeeded" if step.children else "done"
