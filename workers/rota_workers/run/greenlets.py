"""Stopping a job whose app uses gevent. Rota never imports gevent itself."""

from __future__ import annotations

import sys
from typing import Any

from rota_workers.api.current import Current


def hub() -> Any:
    """gevent's loop for this thread, if it has one."""
    module = sys.modules.get("gevent._hub_local")
    return module.get_hub_if_exists() if module else None


def has_patched_python() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_anything_patched())


def defer_to_main(error: BaseException, attempt: Current) -> bool:
    """Has gevent raise the error in the job's greenlet. False if that one is running, and the caller can raise."""
    running = hub()
    if running is None or sys.modules["greenlet"].getcurrent() is running.parent:
        return False

    def throw() -> None:
        if attempt.interruptible:
            running.parent.throw(error)

    running.loop.run_callback_threadsafe(throw)
    return True
