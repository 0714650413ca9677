"""Calling a run's code, and saying how it ended. Real workers and the test kit both use this."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import CoroutineType
from typing import Any

from rota_protocol import codec, failures, times
from rota_protocol.errors import Refused
from rota_protocol.model import ErrorInfo, Previous
from rota_protocol.work import AskDelay, CallFunction, Ended, Work
from rota_workers.app import App
from rota_workers.current import Current, Fail, Retry, current
from rota_workers.event_loop import finished
from rota_workers.loading import import_name
from rota_workers.programs import Programs
from rota_workers.table_rows import run_row

# How it ended, the encoded result or error, and the delay that a Retry asked for.
Ending = tuple[Ended, bytes, float | None]
Target = Callable[..., Any]


class Runner:
    def __init__(self, app: App, programs: Programs) -> None:
        self._app, self._programs = app, programs

    def start(self) -> None:
        for hook in self._app.start_hooks:
            finished(hook())

    def is_async(self, work: Work) -> bool:
        return isinstance(work, CallFunction) and self._app.jobs[work.name].declaration.is_async

    def target(self, work: Work) -> Target:
        if isinstance(work, AskDelay):
            return functools.partial(self._ask_delay, work)
        if isinstance(work, CallFunction):
            target = self._app.jobs[work.name].function
        elif work.claims_row:
            target = functools.partial(run_row, self._programs, work)
        else:
            target = functools.partial(self._programs.run, work)
        if not self._app.run_hooks:
            return target
        return functools.partial(self._hooked_async if self.is_async(work) else self._hooked, target)

    def call(self, target: Target, payload: bytes, attempt: Current) -> Ending:
        try:
            args, kwargs = codec.decode_call(payload)
            try:
                attempt.interruptible = True
                value = target(*args, **kwargs)
                if type(value) is CoroutineType:
                    value = finished(value)
            finally:
                attempt.interruptible = False
            return _returned(value)
        except BaseException as error:
            return raised(error)

    async def call_async(self, target: Target, payload: bytes) -> Ending:
        try:
            args, kwargs = codec.decode_call(payload)
            return _returned(await target(*args, **kwargs))
        except BaseException as error:
            return raised(error)

    def _hooked(self, target: Target, /, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for manager in self._managers():
                if hasattr(manager, "__enter__"):
                    stack.enter_context(manager)
                else:
                    finished(manager.__aenter__())
                    stack.push(lambda *error, manager=manager: finished(manager.__aexit__(*error)))
            return finished(target(*args, **kwargs))

    async def _hooked_async(self, target: Target, /, *args: Any, **kwargs: Any) -> Any:
        async with contextlib.AsyncExitStack() as stack:
            for manager in self._managers():
                if hasattr(manager, "__aenter__"):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            return await target(*args, **kwargs)

    def _managers(self) -> list[Any]:
        return [hook(current()) for hook in self._app.run_hooks]

    def _ask_delay(self, ask: AskDelay, previous: dict[str, Any] | None) -> float:
        function: Any = self._app.jobs[ask.job].delay_function if ask.job else import_name(ask.reference)
        told = previous and Previous(
            previous["duration"], previous["error"] and ErrorInfo(**previous["error"])
        )
        try:
            return times.seconds(finished(function(told)), "what next_delay returned")
        except (Retry, SystemExit) as error:  # in a job these are no failures, but here they give no delay
            raise Fail(f"it raised {type(error).__name__}; return a duration instead") from error


def _returned(value: Any) -> Ending:
    if value is None:
        return Ended.RETURNED, codec.NIL, None
    try:
        return Ended.RETURNED, codec.encode(value, "the result"), None
    except Refused as error:
        # The work is done, and doing it again would give the same.
        return Ended.FAILED_FOR_GOOD, failures.pack(ErrorInfo("Refused", str(error))), None


def raised(error: BaseException) -> Ending:
    if isinstance(error, SystemExit) and not error.code:
        return _returned(None)
    packed = failures.pack(failures.describe(error))
    if isinstance(error, Retry):
        return Ended.ASKED_TO_RETRY, packed, error.after
    return Ended.FAILED_FOR_GOOD if isinstance(error, Fail) else Ended.RAISED, packed, None
