"""One request's life, without I/O: when to send it again, when to give up, and what the reply means."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import NoReturn

from rota_protocol.errors import Forbidden, NotFound, Refused, Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.requests import Held, Problem, Reply, Request

_FIRST_RESEND_S = 0.25
_LAST_RESEND_S = 1.0
_BUSY_PAUSE_S = 0.05
# Even a wait of no length needs time for one answer.
_LEAST_PATIENCE_S = 1.0
# A process that wakes this much later than it asked to was frozen or suspended.
_OVERSLEPT_S = 2.0
_LONGEST_OUTAGE_S = 300.0


@dataclass
class Channel:
    id: bytes = field(default_factory=lambda: os.urandom(16))
    seq: int = 0


class Exchange:
    def __init__(
        self,
        request: Request,
        channel: Channel,
        where: str,
        now: float,
        *,
        timeout_s: float,
        wait_s: float | None = None,
        hold_s: float = 1.0,
    ) -> None:
        channel.seq += 1
        request.v, request.channel, request.seq = requests.VERSION, channel.id, channel.seq
        self._request, self._where = request, where
        self._timeout_s, self._hold_s = timeout_s, hold_s
        self._give_up_at = now + timeout_s
        self._wait_until = math.inf if wait_s is None else now + wait_s
        self._sit_out_until = math.inf if isinstance(request, Held) else now + _LONGEST_OUTAGE_S
        self._send_at = now
        self._resend_s = _FIRST_RESEND_S
        self._was_sent = False
        self._cause: str | None = None
        self._frame = b""
        # For a large request: what is sent in its place until the node has said that its turn has come.
        self._question: bytes | None = None
        self._has_turn = False
        self._wake_at = math.inf
        self._encode(now)

    def _encode(self, now: float) -> None:
        if isinstance(self._request, Held):
            self._request.hold = max(0.0, min(self._hold_s, self._wait_until - now))
            self._give_up_at = now + self._request.hold + self._timeout_s
        try:
            self._frame = requests.encode(self._request)
        except (TypeError, ValueError, OverflowError) as error:
            raise Refused(f"cannot encode the request: {error}") from None
        if len(self._frame) > requests.MAX_MESSAGE_BYTES:
            raise Refused(requests.too_large(len(self._frame)))
        if len(self._frame) > requests.LARGE_BYTES:
            request = self._request
            self._question = requests.encode(
                requests.AskToSend(
                    v=request.v, channel=request.channel, seq=request.seq, size=len(self._frame)
                )
            )
        self._time_out_at = max(self._wait_until, now) + _LEAST_PATIENCE_S

    def frame_due(self, now: float) -> bytes | None:
        if now < self._send_at:
            return None
        return self._frame if self._has_turn else self._question or self._frame

    def sent(self, now: float) -> None:
        self._was_sent |= self._has_turn or self._question is None
        self._has_turn = False
        hold_s = self._request.hold if isinstance(self._request, Held) else 0.0
        self._send_at = now + hold_s + self._resend_s
        self._resend_s = min(2 * self._resend_s, _LAST_RESEND_S)

    def patience(self, now: float) -> float:
        """How long to wait for a reply, or for a connection. Raises when time is up."""
        if now > self._wake_at + _OVERSLEPT_S:
            self._give_up_at += now - self._wake_at
        if now >= self._give_up_at:
            raise self._unavailable()
        if now >= self._time_out_at:
            raise TimeoutError(f"timed out, and no node is answering at {self._where}")
        until = min(self._give_up_at, self._time_out_at, self._send_at if self._send_at > now else math.inf)
        self._wake_at = min(until, now + 60.0)
        return self._wake_at - now

    def take(self, reply: Reply, now: float) -> bytes | None:
        """The encoded answer, if this reply is the last. Raises what the node refused with."""
        if reply.seq != self._request.seq or reply.channel != self._request.channel:
            return None
        if reply.error is None:
            return bytes(reply.value)
        code, message = reply.error.code, reply.error.message
        if self._question and (code == "send" or (code == "refused" and not self._was_sent)):
            # A node that does not know the question takes the request at once.
            self._has_turn, self._send_at, self._give_up_at = True, now, now + self._timeout_s
        elif code == "unavailable":
            is_in_line = reply.error.queued and self._question
            self._cause, self._send_at = message, now + (_LAST_RESEND_S if is_in_line else _BUSY_PAUSE_S)
            # A job must not fail of an outage that its node is sitting out.
            if reply.error.queued or (self._request.caller and now < self._sit_out_until):
                self._give_up_at = max(self._give_up_at, self._send_at + self._timeout_s)
        elif code != "pending" or now >= self._wait_until:
            raise_problem(reply.error)
        else:
            self._send_at, self._resend_s, self._cause = now, _FIRST_RESEND_S, None
            self._encode(now)
        return None

    def _unavailable(self) -> Unavailable:
        maybe_stored = self._was_sent and self._request.changes
        if self._cause:
            message = f"the node at {self._where} is unavailable: {self._cause}"
        elif self._was_sent:
            message = f"the node at {self._where} did not answer within {self._timeout_s:g}s"
        elif _is_forbidden(self._where):
            message = f"permission denied for {self._where}; its owner can admit others with `socket_group`"
        else:
            message = f"no node is running at {self._where}; {no_node_advice(os.path.dirname(self._where))}"
        if self._request.changes:
            message += " (the request may have been stored)" if maybe_stored else " (nothing was stored)"
        return Unavailable(message, maybe_stored)


def no_node_advice(home: str) -> str:
    """Where none has ever run, the caller is as likely to be in the wrong folder."""
    elsewhere = "" if os.path.exists(home) else ", or if it runs elsewhere, go to its folder or set ROTA_HOME"
    return f"start one with `rota serve`{elsewhere}"


def raise_problem(problem: Problem) -> NoReturn:
    errors = {
        "forbidden": Forbidden,
        "not_found": NotFound,
        "pending": TimeoutError,
        "unavailable": Unavailable,
    }
    raise errors.get(problem.code, Refused)(problem.message)


def _is_forbidden(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return not os.access(path, os.W_OK, effective_ids=True)
