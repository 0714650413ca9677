"""Ending the standard library's waits that can safely be ended from outside, found from the thread's stack."""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

from rota_protocol.system import processes


def find_waker(thread_ident: int) -> Callable[[], None] | None:
    """What would end the wait that the thread is in now, if it is one of those."""
    innermost = sys._current_frames().get(thread_ident)
    for frame, _ in traceback.walk_stack(innermost) if innermost else ():
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_qualname
        if module == "threading" and function == "Condition.wait":
            return functools.partial(_release, frame.f_locals.get("waiter"))
        if module == "subprocess" and function in ("Popen.wait", "Popen.communicate"):
            return functools.partial(_terminate, frame.f_locals["self"])
        if module == "asyncio.base_events" and function == "BaseEventLoop._run_once":
            return functools.partial(_wake_loop, frame.f_locals["self"])
        if module not in ("subprocess", "selectors"):
            break
    return None


def _release(waiter: Any) -> None:
    """Events, queues, semaphores and futures all wait on a condition, where each wait has a lock of its own."""
    if waiter is not None:
        with contextlib.suppress(RuntimeError):  # it has been notified meanwhile
            waiter.release()


def _terminate(child: Any) -> None:
    """Its descendants are signalled too, as they may hold the pipe that the thread is reading."""
    awaited = [one for one in processes.children() if one.pid == child.pid and child.returncode is None]
    for process in processes.with_descendants(awaited):
        processes.send(process, signal.SIGTERM)


def _wake_loop(loop: Any) -> None:
    with contextlib.suppress(RuntimeError):  # it has been closed meanwhile
        loop.call_soon_threadsafe(lambda: None)
