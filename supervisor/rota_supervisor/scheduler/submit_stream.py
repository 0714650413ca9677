"""Batching the work of a client that submits back to back.

A client that submits again as soon as it is answered would otherwise pay, with each submit, for a second commit and a
dispatch. While such a stream lasts, workers' notifications are deferred for a few milliseconds, so their outcomes and
next runs share a commit. The scheduler also polls for the next submit, because a CPU that has gone to sleep is slow
to wake. A lone submit, a pause, or any other request ends the stream.
"""

from __future__ import annotations

import math

from rota_protocol.messages.requests import Submit
from rota_supervisor.core.events import Asked, Event, WorkerNotified

# The longest gap from a reply to the next submit of a stream. Time spent in turns does not count.
_GAP_S = 0.001
_SUBMITS_IN_A_ROW = 3
_LONGEST_DEFERRAL_S = 0.008
_STAY_AWAKE_S = 0.0003
# Larger submits are batches already, and their workers must not be kept waiting.
_MOST_CALLS = 4


class SubmitStream:
    def __init__(self) -> None:
        self._deferred: list[Event] = []
        self._deferred_since = 0.0
        self._submits = 0
        self._has_submit = False
        self._ends_at = -math.inf
        self._turn_began = 0.0
        self.awake_until = -math.inf

    def admit(self, events: list[Event], now: float) -> list[Event]:
        """The events for this turn."""
        self._turn_began = now
        others: list[Event] = [event for event in events if not isinstance(event, WorkerNotified)]
        self._has_submit = bool(others) and all(map(_is_small_submit, others))
        if now > self._ends_at or (others and not self._has_submit):
            self._submits = 0
        self._submits += self._has_submit
        if self._submits < _SUBMITS_IN_A_ROW or (
            self._deferred and now > self._deferred_since + _LONGEST_DEFERRAL_S
        ):
            events = self._deferred + events
            self._deferred = []
            return events
        if not self._deferred:
            self._deferred_since = now
        self._deferred += [event for event in events if isinstance(event, WorkerNotified)]
        return others

    def answered(self, now: float) -> None:
        self._ends_at = now + _GAP_S if self._has_submit else self._ends_at + now - self._turn_began
        if self._has_submit and self._submits >= _SUBMITS_IN_A_ROW:
            self.awake_until = now + _STAY_AWAKE_S

    def sleep_s(self, now: float) -> float:
        return max(0.0, self._ends_at - now) if self._deferred else math.inf


def _is_small_submit(event: Event) -> bool:
    return (
        isinstance(event, Asked)
        and isinstance(event.request, Submit)
        and len(event.request.calls) <= _MOST_CALLS
    )
