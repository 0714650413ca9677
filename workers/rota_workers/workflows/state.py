"""What one pass through a workflow knows: the stored steps, the names that it has used, and whether it may suspend."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn

from rota_protocol.client import ambient
from rota_protocol.errors import Refused
from rota_protocol.messages.steps import Step, StepKind
from rota_workers.api.current import Current, Fail

if TYPE_CHECKING:
    import asyncio

# Passes of the event loop in which no step begins, after which an async job is taken to have nothing else to do.
_QUIET_PASSES = 30

# The attempt and the name of the step whose function is executing.
executing: ContextVar[tuple[Current, str] | None] = ContextVar("rota_step", default=None)
# The attempt, a task that it has started, and the first step of that task.
_branch: ContextVar[tuple[Current, object, str] | None] = ContextVar("rota_branch", default=None)
_BRANCH_NAME_LENGTH = 400
_making = threading.Lock()


class WorkflowError(Refused, Fail):
    """A step or a wait was used in a way that no retry would mend. The run's stored steps are kept."""


class Suspended(BaseException):
    """Ends a pass that has to wait. `except Exception` lets it through."""


class Workflow:
    def __init__(self, attempt: Current) -> None:
        self.attempt = attempt
        self.stored: dict[tuple[str, int], Step] | None = None if attempt.has_steps else {}
        self.loading = threading.Lock()
        self._used: set[str] = set()
        self._receives: Counter[str] = Counter()
        self._under_way: set[object] = set()
        self._changes = 0
        self._awaited: set[int] = set()
        self._idle: asyncio.Future[None] | None = None

    @functools.cached_property
    def loading_async(self) -> asyncio.Lock:
        import asyncio

        return asyncio.Lock()

    @functools.cached_property
    def _watching(self) -> asyncio.Lock:
        import asyncio

        return asyncio.Lock()

    def name_of_receive(self, messages: str) -> str:
        """Receives of the same messages are told apart by their order, which is the same in each pass only within
        one task. So a task that the job has started counts its own, under the name of its first step."""
        attempt, _, first_step = _branch.get() or (None, None, None)
        return f"{messages}, after {first_step}" if attempt is self.attempt else messages

    def note_task(self, step: str) -> None:
        import asyncio

        task = asyncio.current_task()
        if task is not self.attempt.task and (_branch.get() or (None, None))[1] is not task:
            _branch.set((self.attempt, task, step[-_BRANCH_NAME_LENGTH:]))

    @contextlib.contextmanager
    def taking(self, name: str, kind: StepKind) -> Iterator[int]:
        """Surrounds the work on one step, and gives its number. If that raises, its name may be used again."""
        if self.attempt.suspends_for:
            raise Suspended
        number = 0
        if kind is StepKind.RECEIVE:
            number = self._receives[name] = self._receives[name] + 1
        elif name in self._used:
            raise WorkflowError(
                f"the name {name!r} is used for two steps; in a loop, put the item's id in the name"
            )
        else:
            self._used.add(name)
        try:
            with self.busy():
                yield number
        except BaseException:
            if not number:
                self._used.discard(name)
            raise

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """The run is not suspended meanwhile."""
        self._under_way.add(token := object())
        self._changes += 1
        try:
            yield
        finally:
            self._under_way.discard(token)
            self._changes += 1
            if (idle := self._idle) and not (idle.done() or self._under_way):
                idle.get_loop().call_soon_threadsafe(self._note_idle)

    def _note_idle(self) -> None:
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    def find(self, name: str, number: int, kind: StepKind) -> Step | None:
        assert self.stored is not None
        step = self.stored.get((name, number))
        if step and step.kind is not kind:
            raise WorkflowError(
                f"{name!r} is stored as a {step.kind}, and is now used for a {kind}; give it a new name"
            )
        return step

    def suspend(self, step: Step) -> NoReturn:
        if self._under_way:
            raise WorkflowError(
                f"the run cannot wait for {step.name!r} while another of its steps is executing; "
                f"wait for that first, or in an async job use {step.kind}_async"
            )
        self.attempt.suspends_for = sorted({step.position, *self._awaited})
        raise Suspended

    async def suspend_when_quiet(self, step: Step) -> NoReturn:
        """The job's other tasks first go on, until each has ended or waits too."""
        import asyncio

        self._awaited.add(step.position)
        try:
            async with self._watching:
                while not self.attempt.suspends_for:
                    self._idle = asyncio.get_running_loop().create_future()
                    if self._under_way:
                        await self._idle
                    self._idle, changes = None, self._changes
                    for _ in range(_QUIET_PASSES):
                        await asyncio.sleep(0)
                    if changes == self._changes and not self._under_way:
                        self.attempt.suspends_for = sorted(self._awaited)
        finally:
            self._awaited.discard(step.position)
        raise Suspended


def current_workflow() -> Workflow | None:
    """None outside a run."""
    attempt = ambient.attempt()
    if not (isinstance(attempt, Current) and attempt.is_in_worker):
        return None
    if attempt.workflow is None:
        with _making:
            attempt.workflow = attempt.workflow or Workflow(attempt)
    workflow: Workflow = attempt.workflow
    return workflow


def enclosing_step(workflow: Workflow) -> str | None:
    attempt, name = executing.get() or (None, None)
    return name if attempt is workflow.attempt else None
