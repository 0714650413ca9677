"""The loop behind `app.reminders`: claim an entity, remind, bump, and again until none is due."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.values.failures import describe
from rota_protocol.values.text import counted
from rota_workers.api.current import Fail, current
from rota_workers.run.event_loop import finished

Hook = Callable[..., Any]


@dataclass(frozen=True)
class Reminders:
    get_next: Hook
    bump: Hook
    remind: Hook | None
    deserialize: Hook | None
    on_error: Hook | None
    retry_s: float

    def __post_init__(self) -> None:
        for name in ("get_next", "bump", "remind", "deserialize", "on_error"):
            hook = getattr(self, name)
            if not callable(hook) and (hook is not None or name in ("get_next", "bump")):
                raise Refused(f"{name} must be a function, not {hook!r:.80}")
        if not self.retry_s:
            raise Refused("retry must be more than zero, or a claim would keep nobody else away")

    def run(self, loop_number: int = 0) -> int:
        """Returns how many were sent. The run fails, at its end, if any was not."""
        attempt, sent, failed, last_error = current(), 0, 0, None
        while not attempt.winding_up and (entity := self._claim()) is not None:
            if (error := self._send(entity)) is not None:
                failed, last_error = failed + 1, error
            else:
                sent += 1
            attempt.progress(sent + failed)
        if last_error is not None:
            summary = describe(last_error).summary
            raise Fail(f"{failed} of {counted(sent + failed, 'reminder')} failed; the last: {summary}")
        return sent

    def _claim(self) -> Any:
        try:
            return finished(self.get_next(timedelta(seconds=self.retry_s)))
        except Exception as error:
            self._report(error, None)
            raise

    def _send(self, entity: Any) -> Exception | None:
        item = entity
        try:
            if self.deserialize:
                item = finished(self.deserialize(entity))
            finished(self.remind(item) if self.remind else item.remind())
            finished(self.bump(item))
        except Exception as error:
            self._report(error, item)
            return error
        return None

    def _report(self, error: Exception, item: Any) -> None:
        traceback.print_exception(error)
        try:
            if self.on_error:
                finished(self.on_error(error, item))
        except Exception:
            traceback.print_exc()
