"""The one event loop that a worker keeps between jobs, so that connections made on it stay usable."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Awaitable
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


THREAD_PREFIX = "rota-executor"
_thread_local = threading.local()


def loop() -> asyncio.AbstractEventLoop:
    if not hasattr(_thread_local, "loop"):
        import asyncio  # imported late, as it is slow to import and many workers never need it

        from rota_workers.run.executor import Executor

        _thread_local.loop, _thread_local.executor = asyncio.new_event_loop(), Executor(THREAD_PREFIX)
        _thread_local.loop.set_default_executor(_thread_local.executor)
    kept: asyncio.AbstractEventLoop = _thread_local.loop
    return kept


def has_tasks() -> bool:
    if not hasattr(_thread_local, "loop"):
        return False
    import asyncio

    return bool(asyncio.all_tasks(loop()))


def has_thread_working_for(attempt: object) -> bool:
    return hasattr(_thread_local, "loop") and attempt in _thread_local.executor.unfinished.copy().values()


def close() -> None:
    if kept := vars(_thread_local).pop("loop", None):
        kept.close()


def run_until_done(future: asyncio.Future[Any]) -> None:
    """Restarts the loop if need be: any task, even an earlier run's, can stop it with `sys.exit` or `stop`."""
    running = loop()

    def stop(_: object) -> None:
        if is_awaited:
            running.stop()

    is_awaited = True
    future.add_done_callback(stop)
    try:
        while not future.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                running.run_forever()
    finally:
        is_awaited = False


def finished(value: Any, context: Context | None = None) -> Any:
    """The value itself or, if it is awaitable, the result of awaiting it."""
    if not inspect.isawaitable(value):
        return value
    import asyncio

    task = loop().create_task(value if inspect.iscoroutine(value) else _awaited(value), context=context)
    try:
        return loop().run_until_complete(task)
    except BaseException:
        if task.cancel():  # an interrupt broke the loop's wait: let the task's `finally` run
            loop().run_until_complete(asyncio.wait([task]))
        raise


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


class LoopState:
    """The worker's loop, and the one that `asyncio.get_event_loop` gives to a plain job."""

    def __init__(self) -> None:
        found = getattr(_asyncio_defaults(), "_loop", None)
        self._app_loop = None if found is None or found.is_closed() else found

    def restore(self) -> bool:
        """False if a loop was closed that the app's connections may be bound to."""
        if (defaults := _asyncio_defaults()) is not None:
            current = defaults._loop
            if self._app_loop is not None:
                defaults._loop = self._app_loop
                if self._app_loop.is_closed():
                    return False
            elif current is None or current.is_closed():
                # After `asyncio.run`, `get_event_loop` would refuse to make a new loop. An open loop is left
                # in place, because connections may be bound to it.
                defaults._loop, defaults._set_called = None, False
        own = _thread_local.__dict__
        return not ("loop" in own and (own["loop"].is_closed() or own["executor"].is_shut_down))


def _asyncio_defaults() -> Any:
    """asyncio has no public way to look at the current loop without making one."""
    events = sys.modules.get("asyncio.events")
    return events and getattr(getattr(events, "_event_loop_policy", None), "_local", None)
