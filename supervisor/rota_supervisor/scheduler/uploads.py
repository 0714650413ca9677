"""Making large requests take turns.

ZeroMQ reads whatever clients send as fast as it can, so the only way to bound that memory is for them not to send
yet. A client with a large request asks first, and repeats its question until it is told to send.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from rota_protocol.messages.requests import AskToSend, Problem, Request
from rota_supervisor.core.events import Asked

_BYTES_UNDER_WAY = 32 * 2**20
# A client that has been silent for this long has lost its place, or its permission.
_CLIENT_TIMEOUT_S = 3.0
# A repeated `AskToSend` may arrive just after its request was served. For this long, it is ignored.
_LATE_QUESTION_S = 0.5

_SEND = Problem("send", "send the request now")
WAIT = Problem("unavailable", "it is busy with other large requests", queued=True)


class _Upload(NamedTuple):
    asked: Asked
    size: int
    since: float


class Uploads:
    def __init__(self) -> None:
        self._questions: list[tuple[Asked, int]] = []
        self._arrivals: list[Request] = []
        # All three are keyed by channel. `_waiting` is in order of arrival.
        self._waiting: dict[bytes, _Upload] = {}
        self._permitted: dict[bytes, _Upload] = {}
        self._answered: dict[bytes, tuple[int, float]] = {}

    def note_question(self, peer: object, question: AskToSend) -> None:
        self._questions.append((Asked(peer, question), question.size))

    def note_arrival(self, request: Request) -> None:
        self._arrivals.append(request)

    def answers(self, now: float) -> Iterator[tuple[Asked, Problem]]:
        """For after a turn, when the requests that had arrived are out of memory."""
        if not (self._questions or self._arrivals or self._waiting):
            return
        self._answered = {c: last for c, last in self._answered.items() if now < last[1] + _LATE_QUESTION_S}
        self._permitted = {
            c: one for c, one in self._permitted.items() if now < one.since + _CLIENT_TIMEOUT_S
        }
        for request in self._arrivals:
            self._permitted.pop(request.channel, None)
            self._answered[request.channel] = (request.seq, now)
        asking = set()
        for asked, size in self._questions:
            channel = asked.request.channel
            seq = asked.request.seq
            if channel not in self._permitted and self._answered.get(channel, (None,))[0] != seq:
                self._waiting[channel] = _Upload(asked, size, now)
                asking.add(channel)
        self._questions = []
        self._arrivals = []
        under_way = sum(upload.size for upload in self._permitted.values())
        for channel, upload in list(self._waiting.items()):
            if now > upload.since + _CLIENT_TIMEOUT_S:
                del self._waiting[channel]
            elif under_way < _BYTES_UNDER_WAY:
                under_way += upload.size
                self._permitted[channel] = self._waiting.pop(channel)._replace(since=now)
                yield upload.asked, _SEND
            elif channel in asking:
                yield upload.asked, WAIT
