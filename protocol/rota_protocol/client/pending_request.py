"""The state of one request, without I/O: when to send it again, when to give up, and what the reply means."""

from __future__ import annotations

import math
from collections.abc import Callable, Sized
from typing import NamedTuple, NoReturn

from rota_protocol.client.channels import Channel
from rota_protocol.client.transport import unavailable
from rota_protocol.errors import Forbidden, NotFound, Refused, Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Problem, Reply, Request

_FIRST_RESEND_S = 0.25
_MAX_RESEND_S = 1.0
_BUSY_PAUSE_S = 0.05
# A wait with a timeout of zero must still leave the node time to answer once.
_MIN_REPLY_TIMEOUT_S = 1.0
_MIN_RELAYED_REPLY_TIMEOUT_S = 3.0
# A process that wakes this much later than it asked to was frozen or suspended.
_SUSPENDED_AFTER_S = 2.0
_MAX_OUTAGE_S = 300.0
_HOLD_S = 1.0
# Each renewal through a database costs writes, and such a client also polls for the end of its run.
_RELAYED_HOLD_S = 10.0
# However many callers wait, a process renews about this many of their long polls a second.
_RENEWALS_PER_S = 100
_LONGEST_HOLD_S = 60.0
# Each renewal of a job's wait is also its check for a deadlock.
_LONGEST_HOLD_IN_JOB_S = 10.0


class Route(NamedTuple):
    """What a request must know of the way to its node."""

    place: str
    # Why no request can be sent just now.
    explain_no_node: Callable[[], str]
    is_relayed: bool = False


class PendingRequest:
    def __init__(
        self,
        request: Request,
        channel: Channel,
        route: Route,
        now: float,
        *,
        timeout_s: float,
        wait_s: float | None = None,
        calls_under_way: Sized = (),
    ) -> None:
        channel.number(request)
        self._request, self._route = request, route
        self._timeout_s, self._calls_under_way = timeout_s, calls_under_way
        self._unavailable_at = now + timeout_s
        self.wait_until = math.inf if wait_s is None else now + wait_s
        self._tolerate_outage_until = math.inf if isinstance(request, LongPoll) else now + _MAX_OUTAGE_S
        self._send_at = now
        self._resend_s = _FIRST_RESEND_S
        self.was_sent = False
        self._unavailable_reason: str | None = None
        self._frame = b""
        # ZeroMQ reads whatever is sent, so this small frame replaces a large one until the node has room.
        self._ask_to_send_frame: bytes | None = None
        self._may_send_large = False
        self._wake_at = math.inf
        self._encode(now)

    def _encode(self, now: float) -> None:
        if isinstance(self._request, LongPoll):
            self._request.hold = max(0.0, min(self._hold_s(now), self.wait_until - now))
            self._unavailable_at = now + self._request.hold + self._timeout_s
        self._frame = requests.encode_request(self._request)
        if len(self._frame) > requests.LARGE_BYTES and not self._route.is_relayed:
            request = self._request
            self._ask_to_send_frame = requests.encode(
                requests.AskToSend(
                    v=request.v, channel=request.channel, seq=request.seq, size=len(self._frame)
                )
            )
        self._time_out_at = max(self.wait_until, now) + (
            _MIN_RELAYED_REPLY_TIMEOUT_S if self._route.is_relayed else _MIN_REPLY_TIMEOUT_S
        )

    def _hold_s(self, now: float) -> float:
        longest_s = _LONGEST_HOLD_IN_JOB_S if self._request.caller else _LONGEST_HOLD_S
        hold_s = min(len(self._calls_under_way) / _RENEWALS_PER_S, longest_s)
        if self._route.is_relayed and isinstance(self._request, requests.WaitRun):
            hold_s = max(hold_s, _RELAYED_HOLD_S)
        if hold_s < 2 * _HOLD_S:
            return _HOLD_S
        return math.ceil(now + hold_s) - now  # those that end in the same second are renewed in one turn

    def frame_to_send(self, now: float) -> bytes | None:
        if now < self._send_at:
            return None
        return self._frame if self._may_send_large else self._ask_to_send_frame or self._frame

    def mark_sent(self, now: float) -> None:
        """A relay sets `was_sent` by itself, once the frame has left its queue."""
        if not self._route.is_relayed:
            self.was_sent |= self._may_send_large or self._ask_to_send_frame is None
        self._may_send_large = False
        long_poll_s = self._request.hold if isinstance(self._request, LongPoll) else 0.0
        self._send_at = now + long_poll_s + self._resend_s
        self._resend_s = min(2 * self._resend_s, _MAX_RESEND_S)

    def poll_timeout(self, now: float) -> float:
        """How long to wait for a reply, or for a connection. Raises when time is up."""
        if now > self._wake_at + _SUSPENDED_AFTER_S:
            self._unavailable_at += now - self._wake_at
        if now >= self._unavailable_at:
            raise self.unavailable()
        if now >= self._time_out_at:
            raise TimeoutError(f"timed out, and no node is answering at {self._route.place}")
        until = min(
            self._unavailable_at, self._time_out_at, self._send_at if self._send_at > now else math.inf
        )
        self._wake_at = min(until, now + 60.0)
        return self._wake_at - now

    def handle_reply(self, reply: Reply, now: float) -> bytes | None:
        """Returns the encoded answer, or None if the request is still pending. Raises the node's error."""
        if not reply.channel and isinstance(self._request, LongPoll) and self._request.hold > _HOLD_S:
            # This answers the probe of a new connection. A new scheduler knows nothing of the wait.
            self._send_at = now
            self._encode(now)
        if reply.seq != self._request.seq or reply.channel != self._request.channel:
            return None
        if reply.error is None:
            return bytes(reply.value)
        code, message = reply.error.code, reply.error.message
        if self._ask_to_send_frame and (code == "send" or (code == "refused" and not self.was_sent)):
            # An older node refuses AskToSend as unknown, but accepts the large request without it.
            self._may_send_large = True
            self._send_at = now
            self._unavailable_at = now + self._timeout_s
        elif code == "unavailable":
            is_queued = reply.error.queued and self._ask_to_send_frame
            self._unavailable_reason = message
            self._send_at = now + (_MAX_RESEND_S if is_queued else _BUSY_PAUSE_S)
            # A call from inside a job keeps waiting, so that an outage of the store does not fail the job.
            if reply.error.queued or (self._request.caller and now < self._tolerate_outage_until):
                self._unavailable_at = max(self._unavailable_at, self._send_at + self._timeout_s)
        elif code != "pending" or now >= self.wait_until:
            raise_problem(reply.error)
        else:
            self._send_at = now
            self._resend_s = _FIRST_RESEND_S
            self._unavailable_reason = None
            self._encode(now)
        return None

    def unavailable(self) -> Unavailable:
        if self._unavailable_reason:
            message = f"the node at {self._route.place} is unavailable: {self._unavailable_reason}"
        elif self.was_sent and not self._route.is_relayed:
            message = f"the node at {self._route.place} did not answer within {self._timeout_s:g}s"
        else:
            message = self._route.explain_no_node()
        return unavailable(message, self._request, self.was_sent)


def raise_problem(problem: Problem) -> NoReturn:
    errors = {
        "forbidden": Forbidden,
        "not_found": NotFound,
        "pending": TimeoutError,
        "unavailable": Unavailable,
    }
    raise errors.get(problem.code, Refused)(problem.message)
