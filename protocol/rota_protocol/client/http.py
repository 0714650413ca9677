"""The HTTP transport: each request is one frame of the protocol, posted to a web gateway until it is answered."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import re
import time
from collections.abc import Iterator
from time import monotonic
from typing import Any

import httpx
import msgspec

from rota_protocol.client.call_limit import CallLimit
from rota_protocol.client.channels import Channel, Channels
from rota_protocol.client.pending_request import raise_problem
from rota_protocol.client.transport import PerProcess, unavailable
from rota_protocol.errors import Forbidden, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Request

_CALLS_AT_ONCE = 16
# Proxies commonly end a request that is silent for 30 s or more.
_HOLD_S = 20.0
_HOLD_IN_JOB_S = 1.0
_CONNECT_S = 3.0
# The gateway gives up on its node first, and so can say whether anything was stored.
_LONGEST_TRY_S = 10.0
_SLACK_S = 1.0
_BYTES_PER_S = 2**20 / 2
_RETRY_S = (0.05, 1.0)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)


class _Problem(msgspec.Struct):
    error: str
    maybe_stored: bool = False


class _Connections:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.channels = Channels()
        self.limit = CallLimit(_CALLS_AT_ONCE)
        self.http = httpx.Client(**settings)


class HttpTransport:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if not address.host or address.userinfo or address.query:
            raise Refused("url must be like https://HOST/api, and the token given as token= or ROTA_TOKEN")
        if token and not re.fullmatch(r"[ -~]+", token := token.strip()):
            raise Refused("the token must be one line of ASCII, as it travels in a header")
        self._url = str(address.copy_with(fragment=None)).rstrip("/")
        self._headers = {"Content-Type": requests.MEDIA_TYPE} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        self._connections = PerProcess(lambda: _Connections(self._settings))

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        limits = httpx.Limits(
            max_connections=None, max_keepalive_connections=_CALLS_AT_ONCE, keepalive_expiry=2
        )
        # Loading the certificates takes longer than a call, so all connections share one context.
        return {"headers": self._headers, "limits": limits, "verify": httpx.create_ssl_context()}

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        return self._call(request, monotonic(), timeout_s, wait_s, channel)

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        called_at = monotonic()
        if not isinstance(request, LongPoll):
            return await self._connections.get().limit.on_a_thread(
                lambda: self._call(request, called_at, timeout_s, wait_s, channel)
            )
        with self._tries(request, called_at, timeout_s, wait_s, channel) as tries:
            async with httpx.AsyncClient(**self._settings) as http:
                while True:
                    try:
                        answer = tries.read(await http.post(**tries.next()))
                    except httpx.RequestError as error:
                        answer = tries.note_failure(error)
                    if isinstance(answer, bytes):
                        return answer
                    await asyncio.sleep(answer)

    def close(self) -> None:
        """Other clients may be using the connections. Idle ones are closed by the gateway within seconds."""

    def _call(
        self,
        request: Request,
        called_at: float,
        timeout_s: float,
        wait_s: float | None,
        channel: Channel | None,
    ) -> bytes:
        connections = self._connections.get()
        with self._tries(request, called_at, timeout_s, wait_s, channel) as tries:
            while True:
                try:
                    answer = tries.read(connections.http.post(**tries.next()))
                except httpx.RequestError as error:
                    answer = tries.note_failure(error)
                if isinstance(answer, bytes):
                    connections.limit.note_answer()
                    return answer
                time.sleep(answer)

    @contextlib.contextmanager
    def _tries(
        self,
        request: Request,
        called_at: float,
        timeout_s: float,
        wait_s: float | None,
        channel: Channel | None,
    ) -> Iterator[_Tries]:
        connections = self._connections.get()
        channel = connections.channels.take(channel)
        try:
            channel.number(request)
            yield _Tries(
                self._url, request, connections.limit.deadline(called_at, timeout_s), timeout_s, wait_s
            )
        finally:
            connections.channels.release(channel)


class _Tries:
    """One call, without I/O. What a try came to is the answer, or how long to pause before the next."""

    def __init__(
        self, url: str, request: Request, deadline: float, timeout_s: float, wait_s: float | None
    ) -> None:
        self._url, self._request = url, request
        self._deadline, self._timeout_s = deadline, timeout_s
        self._wait_until = math.inf if wait_s is None else monotonic() + wait_s
        self._longest_hold_s = _HOLD_IN_JOB_S if request.caller else _HOLD_S
        request.caller = None
        self._pause_s = _RETRY_S[0]
        self._was_sent = False
        self._problem = f"the gateway at {url} did not answer"
        self._held_until = 0.0

    def next(self) -> dict[str, Any]:
        now, hold_s = monotonic(), 0.0
        if now >= self._deadline:
            raise unavailable(self._problem, self._request, self._was_sent)
        if isinstance(self._request, LongPoll):
            self._request.hold = hold_s = max(0.0, min(self._longest_hold_s, self._wait_until - now))
        self._held_until = now + hold_s
        frame = requests.encode_request(self._request)
        try_s = min(self._deadline - now, _LONGEST_TRY_S) + len(frame) / _BYTES_PER_S
        connect_s = min(try_s, _CONNECT_S, max(self._wait_until - now, _SLACK_S))
        timeout = httpx.Timeout(hold_s + try_s + _SLACK_S, connect=connect_s)
        return {"url": f"{self._url}/call?timeout={try_s:.3f}", "content": frame, "timeout": timeout}

    def read(self, response: httpx.Response) -> bytes | float:
        if response.headers.get("content-type") != requests.MEDIA_TYPE:
            return self._read_failure(response)
        reply = requests.decode_reply(response.content)
        if reply.error is None:
            return bytes(reply.value)
        if reply.error.code != "pending" or monotonic() >= self._wait_until:
            raise_problem(reply.error)
        self._deadline = monotonic() + self._timeout_s
        self._pause_s = _RETRY_S[0]
        return 0.0

    def note_failure(self, error: httpx.RequestError) -> float:
        cause = str(error) or type(error).__name__
        return self._pause(
            f"cannot reach the gateway at {self._url}: {cause}", not isinstance(error, _NEVER_SENT)
        )

    def _read_failure(self, response: httpx.Response) -> float:
        status = response.status_code
        try:
            problem = msgspec.json.decode(response.content, type=_Problem)
        except (msgspec.DecodeError, UnicodeDecodeError):
            problem = _Problem(f"HTTP {status} {response.reason_phrase}", maybe_stored=status >= 500)
        if status >= 500 or status in (408, 429):
            return self._pause(
                f"the gateway at {self._url} is unavailable: {problem.error}", problem.maybe_stored
            )
        if status in (401, 403):
            raise Forbidden(
                f"the gateway at {self._url} did not accept the token; give it as token= or ROTA_TOKEN"
            )
        if status in (400, 413):
            raise Refused(f"the gateway at {self._url} refused the request: {problem.error}")
        moved = (
            f", and points to {response.headers['location']:.200}" if response.has_redirect_location else ""
        )
        raise Refused(
            f"{self._url} is not the API of a Rota gateway, which ends in /api: it says {status}{moved}"
        )

    def _pause(self, problem: str, was_sent: bool) -> float:
        self._problem = problem
        self._was_sent |= was_sent
        if monotonic() >= self._wait_until:
            raise TimeoutError(f"timed out, and {problem}")
        if self._pause_s == _RETRY_S[0]:
            # The time for which a long poll was open before its first failure was no outage.
            self._deadline = max(self._deadline, min(monotonic(), self._held_until) + self._timeout_s)
        pause_s, self._pause_s = self._pause_s, min(2 * self._pause_s, _RETRY_S[1])
        return max(0.0, min(pause_s, min(self._deadline, self._wait_until) - monotonic()))
