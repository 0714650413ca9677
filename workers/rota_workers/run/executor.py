"""The event loop's threads. Cancelling a task does not stop its call in a thread, so each call is tracked."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rota_protocol.client import ambient

T = TypeVar("T")


class Executor(ThreadPoolExecutor):
    def __init__(self, thread_prefix: str) -> None:
        super().__init__(thread_name_prefix=thread_prefix)
        # The attempt that made each call.
        self.unfinished: dict[Future[Any], object] = {}
        self.is_shut_down = False

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        self.unfinished[future] = ambient.attempt()
        future.add_done_callback(self.unfinished.pop)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.is_shut_down = True
        super().shutdown(wait, cancel_futures=cancel_futures)
