"""The event loop's threads. Cancelling a task does not stop its call in a thread, so each call is tracked."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rota_protocol.client import ambient

T = TypeVar("T")

# Each gives a context manager that surrounds every call, in its thread. Django's connections need that.
around_calls: list[Callable[[], contextlib.AbstractContextManager[object]]] = []


class Executor(ThreadPoolExecutor):
    def __init__(self, thread_prefix: str) -> None:
        super().__init__(thread_name_prefix=thread_prefix)
        # The attempt that made each call.
        self.unfinished: dict[Future[Any], object] = {}
        self.is_shut_down = False

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(_call, function, *args, **kwargs)
        self.unfinished[future] = ambient.attempt()
        future.add_done_callback(self.unfinished.pop)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.is_shut_down = True
        super().shutdown(wait, cancel_futures=cancel_futures)


def _call(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    with contextlib.ExitStack() as stack:
        for around in around_calls:
            stack.enter_context(around())
        return function(*args, **kwargs)
