"""Sharing a few connections among any number of callers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TypeVar

T = TypeVar("T")


class CallLimit:
    """A caller's time does not run while it queues behind others that are being answered."""

    def __init__(self, size: int) -> None:
        self.places = threading.BoundedSemaphore(size)
        self._threads = ThreadPoolExecutor(size, "rota-client")
        self._last_answer_at = 0.0

    def note_answer(self) -> None:
        self._last_answer_at = monotonic()

    def deadline(self, called_at: float, timeout_s: float) -> float:
        return max(called_at, self._last_answer_at) + timeout_s

    async def on_a_thread(self, call: Callable[[], T]) -> T:
        """Threads need no connection of the event loop's own, which nothing would close when the loop ends."""
        import asyncio

        return await asyncio.wrap_future(self._threads.submit(call))
