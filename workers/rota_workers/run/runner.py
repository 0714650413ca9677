"""Calling a run's code in a context of its own. Real workers and the test kit both use this."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import Context
from os import getpid
from types import CoroutineType
from typing import Any, NoReturn

from rota_protocol.messages.model import ErrorInfo, Previous
from rota_protocol.messages.work import AskDelay, CallFunction, RunProgram, Work
from rota_protocol.values import times
from rota_workers.api.app import App
from rota_workers.api.current import Current, Fail, Retry, current
from rota_workers.cleanup.baseline import Baseline
from rota_workers.process.loading import import_name
from rota_workers.run.event_loop import finished
from rota_workers.run.job_table_row import run_row
from rota_workers.run.programs import Programs
from rota_workers.run.results import RETURNED_NONE, AttemptResult, exit_status, suspended
from rota_workers.run.targets import JobTarget, Target, without_secrets

__all__ = ["Runner", "Target"]


class Runner:
    def __init__(self, app: App, programs: Programs, baseline: Baseline) -> None:
        self._app, self._programs, self._baseline = app, programs, baseline
        self._pid = getpid()

    def start(self) -> None:
        context = self._baseline.context
        for hook in self._app.start_hooks:
            finished(context.run(hook), context)
        self._baseline.environment = dict(os.environ)

    def new_context(self) -> Context:
        return self._baseline.context.copy()

    def is_async(self, work: Work) -> bool:
        return isinstance(work, CallFunction) and self._app.jobs[work.name].declaration.is_async

    def calls_user_code(self, work: Work) -> bool:
        """Whether the work can change this process. A program cannot, but the hooks around it can."""
        return not isinstance(work, RunProgram) or bool(self._app.run_hooks)

    def target(self, work: Work) -> Target:
        if isinstance(work, AskDelay):
            return Target(functools.partial(self._ask_delay, work))
        if isinstance(work, CallFunction):
            job = self._app.jobs[work.name]
            is_hooked = self._app.run_hooks and self.is_async(work)
            return JobTarget(
                functools.partial(self._hooked_async, job.function) if is_hooked else job.function, job
            )
        if work.claims_row:
            return Target(functools.partial(run_row, self._programs, work))
        return Target(functools.partial(self._programs.run, work))

    def call(
        self,
        work: Work,
        target: Target,
        payload: bytes,
        attempt: Current,
        context: Context | None = None,
        take_late_interrupt: Callable[[], None] | None = None,
    ) -> AttemptResult:
        """The last two are for a job in a thread, where an interrupt is sent some time before it is raised."""
        if context is None:
            context = self._baseline.context.copy()
        try:
            try:
                attempt.interruptible = True
                args, kwargs = attempt.call = context.run(target.decode, payload)
                if self._app.run_hooks and not (isinstance(work, AskDelay) or self.is_async(work)):
                    value = self._hooked(context, functools.partial(target.function, *args, **kwargs))
                else:
                    value = context.run(target.function, *args, **kwargs)
                if type(value) is CoroutineType:
                    value = finished(_in_own_task(attempt, value), context)
            finally:
                attempt.interruptible = False
                if take_late_interrupt:
                    take_late_interrupt()
        except BaseException as error:
            return self._raised(target, error, attempt)
        if getpid() != self._pid:
            _end_fork(0)
        if attempt.suspends_for:
            return suspended(attempt.suspends_for)
        if value is None:
            return RETURNED_NONE
        result = target.returned(value)
        return without_secrets(result, attempt) if result[0] else result

    async def call_async(self, target: Target, payload: bytes) -> AttemptResult:
        """For a task that was given a `new_context`."""
        attempt = current()
        try:
            args, kwargs = attempt.call = target.decode(payload)
            value = await _in_own_task(attempt, target.function(*args, **kwargs))
        except BaseException as error:
            return self._raised(target, error, attempt)
        if getpid() != self._pid:
            _end_fork(0)
        if attempt.suspends_for:
            return suspended(attempt.suspends_for)
        result = target.returned(value)
        return without_secrets(result, attempt) if result[0] else result

    def _raised(self, target: Target, error: BaseException, attempt: Current) -> AttemptResult:
        if getpid() != self._pid:
            _end_fork(exit_status(error))
        if attempt.suspends_for and not attempt.interrupted:
            return suspended(attempt.suspends_for)
        return without_secrets(target.raised(error, attempt), attempt)

    def _hooked(self, context: Context, call: Callable[[], Any]) -> Any:
        """The context is entered for each step: an async hook's task could not enter one that is in use."""

        def step(function: Callable[..., Any], *args: Any) -> Any:
            return finished(context.run(function, *args), context)

        with contextlib.ExitStack() as stack:
            for manager in context.run(self._managers):
                if hasattr(manager, "__enter__"):
                    context.run(manager.__enter__)
                    stack.push(functools.partial(context.run, manager.__exit__))
                else:
                    step(manager.__aenter__)
                    stack.push(functools.partial(step, manager.__aexit__))
            stack.push(functools.partial(_hides_suspension, context.run(current)))
            return step(call)

    async def _hooked_async(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        async with contextlib.AsyncExitStack() as stack:
            for manager in self._managers():
                if hasattr(manager, "__aenter__"):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            stack.push(functools.partial(_hides_suspension, current()))
            return await function(*args, **kwargs)

    def _managers(self) -> list[Any]:
        return [hook(current()) for hook in self._app.run_hooks]

    def _ask_delay(self, ask: AskDelay, previous: dict[str, Any] | None) -> float:
        function: Any = self._app.jobs[ask.job].delay_function if ask.job else import_name(ask.reference)
        last_run = previous and Previous(
            previous["duration"], previous["error"] and ErrorInfo(**previous["error"])
        )
        try:
            return times.seconds(finished(function(last_run)), "what next_delay returned")
        except (Retry, SystemExit) as error:  # a job may raise these, but here a delay is required
            raise Fail(f"it raised {type(error).__name__}; return a duration instead") from error


async def _in_own_task(attempt: Current, call: Awaitable[Any]) -> Any:
    """Notes the task, so that a workflow can tell it from those that the job starts."""
    attempt.task = sys.modules["asyncio"].current_task()
    return await call


def _hides_suspension(attempt: Current, *_: object) -> bool:
    """To the hooks, a pass that suspends has returned."""
    return bool(attempt.suspends_for and not attempt.interrupted)


def _end_fork(status: int) -> NoReturn:
    """A child that a job forked has come back out of the job. It must not carry on as the worker."""
    os._exit(status % 256)
