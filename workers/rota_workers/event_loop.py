"""The one event loop that a worker keeps between jobs, so that what they connect stays usable."""

from __future__ import annotations

import inspect
import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


THREAD_PREFIX = "rota-executor"
_of_thread = threading.local()


def loop() -> asyncio.AbstractEventLoop:
    if not hasattr(_of_thread, "loop"):
        import asyncio  # a worker with no async job never pays for it

        from rota_workers.executor import Executor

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


def finished(value: Any) -> Any:
    """The value itself or, if a hook or job turned out to be async, what it comes to."""
    if not inspect.isawaitable(value):
        return value
    import asyncio

    task = asyncio.ensure_future(value, loop=loop())
    try:
        return loop().run_until_complete(task)
    except BaseException:
        if task.cancel():  # an interrupt broke the loop's wait: let the task's `finally` run
            loop().run_until_complete(asyncio.wait([task]))
        raise
