"""Batching the work of a client that submits back to back.

A client that submits again as soon as it is answered would otherwise pay, with each submit, for a second commit and a
dispatch. While such a stream lasts, workers' notifications are deferred for a few milliseconds, so their outcomes and
next runs share a commit. The scheduler also polls for the next submit, because a CPU that has gone to sleep is slow
to wake. A lone submit, a pause, or any request but another client's wait ends the stream.

One client that goes on for long is loading runs in bulk. As long as the workers keep up, the starts of its runs are
deferred too, and for longer, so that most of its turns do nothing but store.
"""

from __future__ import annotations

import math

from rota_protocol.messages.requests import Submit, WaitRun
from rota_supervisor.core.events import Asked, Event, WorkerNotified

# The longest gap from a reply to the next submit of a stream. Time spent in turns does not count.
_GAP_S = 0.001
# Once it has begun it survives a longer one, as the workers that a turn wakes may take its client's core.
_GAP_WITHIN_STREAM_S = 0.003
_SUBMITS_IN_A_ROW = 3
_DEFERRAL_S = 0.008
_LONGEST_DEFERRAL_S = 0.07
# A run's start is deferred by at most this share of the time for which its client has been submitting.
_SHARE_OF_STREAM = 0.1
_STAY_AWAKE_S = 0.0003
# Larger submits are batches already, and their workers must not be kept waiting.
_MOST_CALLS = 4


class SubmitStream:
    def __init__(self) -> None:
        self._deferred: list[Event] = []
        self._deferred_since: float | None = None
        self._channel = b""
        self._channel_since = 0.0
        self._submits = 0
        self._has_submit = False
        self._ends_at = -math.inf
        self._turn_began = 0.0
        self.awake_until = -math.inf
        # Whether this turn is to start no runs.
        self.defers_starts = False

    def admit(self, events: list[Event], now: float, is_node_idle: bool = False) -> list[Event]:
        """The events for this turn. `is_node_idle` says that no run waits for a worker, and nothing is due."""
        self._turn_began = now
        others: list[Event] = [event for event in events if not isinstance(event, WorkerNotified)]
        self._follow(others, now)
        bulk_deferral_s = (now - self._channel_since) * _SHARE_OF_STREAM if is_node_idle else 0.0
        deferral_s = max(_DEFERRAL_S, min(bulk_deferral_s, _LONGEST_DEFERRAL_S))
        since = now if self._deferred_since is None else self._deferred_since
        if self._submits < _SUBMITS_IN_A_ROW or now > since + deferral_s:
            events = self._deferred + events
            self._deferred = []
            self._deferred_since = None
            self.defers_starts = False
            return events
        self._deferred += [event for event in events if isinstance(event, WorkerNotified)]
        self.defers_starts = bulk_deferral_s > _DEFERRAL_S
        if self._deferred or self.defers_starts:
            self._deferred_since = since
        return others

    def _follow(self, events: list[Event], now: float) -> None:
        asked = [event.request for event in events if isinstance(event, Asked)]
        asked = [
            request
            for request in asked
            if not isinstance(request, WaitRun) or request.channel == self._channel
        ]
        channels = [one.channel for one in asked if isinstance(one, Submit) and len(one.calls) <= _MOST_CALLS]
        self._has_submit = bool(asked) and len(channels) == len(asked)
        if now > self._ends_at or len(channels) < len(asked):
            self._submits = 0
        if channels and (not self._submits or channels != [self._channel]):
            self._channel = channels[-1]
            self._channel_since = now
        self._submits += self._has_submit

    def answered(self, now: float) -> None:
        if not self._has_submit:
            self._ends_at += now - self._turn_began
        elif self._submits < _SUBMITS_IN_A_ROW:
            self._ends_at = now + _GAP_S
        else:
            self._ends_at = now + _GAP_WITHIN_STREAM_S
            self.awake_until = now + _STAY_AWAKE_S

    def sleep_s(self, now: float) -> float:
        return max(0.0, self._ends_at - now) if self._deferred_since is not None else math.inf
