"""Stopping a job whose app uses gevent. Rota never imports gevent itself."""

from __future__ import annotations

import sys
from typing import Any

from rota_workers.api.current import Current


def hub() -> Any:
    """gevent's loop for this thread, if it has one."""
    module = sys.modules.get("gevent._hub_local")
    return module.get_hub_if_exists() if module else None


def defer_to_main(error: BaseException, attempt: Current) -> bool:
    """False if the job's own greenlet is the one running. An error raised in any other would not reach it."""
    running = hub()
    if running is None or sys.modules["greenlet"].getcurrent() is running.parent:
        return False

    def throw() -> None:
        if attempt.interruptible:
            running.parent.throw(error)

    running.loop.run_callback_threadsafe(throw)
    return True
