"""The one event loop that a worker keeps between jobs, so that what they connect stays usable."""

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
_of_thread = threading.local()


def loop() -> asyncio.AbstractEventLoop:
    if not hasattr(_of_thread, "loop"):
        import asyncio  # a worker with no async job never pays for it

        from rota_workers.run.executor import Executor

        _of_thread.loop, _of_thread.executor = asyncio.new_event_loop(), Executor(THREAD_PREFIX)
        _of_thread.loop.set_default_executor(_of_thread.executor)
    kept: asyncio.AbstractEventLoop = _of_thread.loop
    return kept


def has_tasks() -> bool:
    if not hasattr(_of_thread, "loop"):
        return False
    import asyncio

    return bool(asyncio.all_tasks(loop()))


def has_thread_working_for(attempt: object) -> bool:
    return hasattr(_of_thread, "loop") and attempt in _of_thread.executor.unfinished.copy().values()


def close() -> None:
    if kept := vars(_of_thread).pop("loop", None):
        kept.close()


def run_until_done(future: asyncio.Future[Any]) -> None:
    """Any task can break out of the loop, with `sys.exit` or `loop.stop`, even one that an earlier run left."""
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
    """The value itself or, if a hook or job turned out to be async, what it comes to."""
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
        self._apps_loop = None if found is None or found.is_closed() else found

    def restore(self) -> bool:
        """False if a loop was closed that the app's connections may be bound to."""
        if (defaults := _asyncio_defaults()) is not None:
            current = defaults._loop
            if self._apps_loop is not None:
                defaults._loop = self._apps_loop
                if self._apps_loop.is_closed():
                    return False
            elif current is None or current.is_closed():
                # `asyncio.run` leaves none and forbids a new one. An open one stays, for what was connected on it.
                defaults._loop, defaults._set_called = None, False
        own = _of_thread.__dict__
        return not ("loop" in own and (own["loop"].is_closed() or own["executor"].is_shut_down))


def _asyncio_defaults() -> Any:
    """asyncio has no public way to look at the current loop without making one."""
    events = sys.modules.get("asyncio.events")
    return events and getattr(getattr(events, "_event_loop_policy", None), "_local", None)
