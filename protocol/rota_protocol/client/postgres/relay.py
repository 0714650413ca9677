"""Carrying a process's requests to the nodes through the database, and their replies back.

One thread and one connection serve all callers. Like a socket it may lose a frame, and the caller then sends again.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import psycopg

from rota_protocol.client.pending_request import PendingRequest
from rota_protocol.client.postgres import schemas
from rota_protocol.client.postgres.database import Database, Link
from rota_protocol.errors import Error
from rota_protocol.messages import requests
from rota_protocol.messages.requests import Reply, Request
from rota_protocol.system.database_connection import BEGIN

_FRAMES_AT_ONCE = 2000
_BYTES_AT_ONCE = 8 * 2**20
_POLL_S = 1.0
# Looking for the end of many runs takes the server a while, so the polls grow apart.
_POLL_EACH_S = 0.0005
# Behind a pooler no notification is heard. Polls begin this soon after a request, and slow down.
_POOLED_POLL_S = (0.004, 0.2)
_RETRY_S = 0.2
_CLOSE_AFTER_IDLE_S = 60.0
_ASK = "select * from {}.ask($1, $2, $3, $4::bigint[], $5::bigint[])"
# It makes a long poll ask again, as the reply to the probe of a new socket does.
_ASK_AGAIN = Reply(channel=b"", seq=0)


@dataclass(eq=False)
class Call:
    request: Request
    pending: PendingRequest
    # Called on the relay's thread.
    deliver: Callable[[Reply | Error], object]
    unsent_since: float | None = None
    began: float = field(default_factory=monotonic)


class Relay:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = f"rota_{os.urandom(16).hex()}"
        self._lock = threading.Lock()
        self._calls: dict[bytes, Call] = {}
        self._unsent: dict[Call, bytes] = {}
        # It wakes the thread, and is None while there is none.
        self._wakeup: socket.socket | None = None
        self._is_closing = False
        self._link: Link | None = None
        # Why requests cannot be left for a node, while they cannot.
        self._outage: str | None = None
        self._looked_at = 0.0
        self._no_node = f"no node is running on {database.location}"
        self._look_for_ended_at = 0.0

    def has_outage(self, since: float) -> bool:
        """What an idle relay learnt earlier may be out of date."""
        return self._looked_at >= since and self._outage is not None

    def has_no_node(self, since: float) -> bool:
        return self._looked_at >= since and self._outage == self._no_node

    def explain_no_node(self) -> str:
        return self._outage or f"no node answered through {self._database.location} in time"

    def send(self, call: Call, frame: bytes) -> None:
        with self._lock:
            must_wake = not self._unsent
            self._calls[call.request.channel] = call
            self._unsent[call] = frame
            call.unsent_since = call.unsent_since or monotonic()
            self._is_closing = False
            if self._wakeup is None:
                self._wakeup, woken = socket.socketpair()
                self._wakeup.setblocking(False)
                threading.Thread(target=self._keep_up, args=[woken], name="rota-relay", daemon=True).start()
            elif must_wake:
                self._wake()

    def withdraw(self, call: Call) -> None:
        with self._lock:
            self._calls.pop(call.request.channel, None)
            self._unsent.pop(call, None)

    def close(self) -> None:
        """Ends the thread and its connection once no call is under way."""
        with self._lock:
            self._is_closing = True
            self._wake()

    def _wake(self) -> None:
        if self._wakeup:
            with contextlib.suppress(BlockingIOError):
                self._wakeup.send(b".")

    def _keep_up(self, woken: socket.socket) -> None:
        active_at = monotonic()
        with woken:
            while not self._has_ended(active_at):
                if self._unsent:
                    active_at = monotonic()
                try:
                    if self._calls:
                        self._exchange()
                    self._sleep(woken, monotonic() - active_at)
                except (psycopg.Error, Error) as error:
                    self._disconnect()
                    self._note_failure(self._database.explain(error))
                    time.sleep(_RETRY_S if self._calls else 0)
                except Exception as error:  # the thread must outlive it, or every later call would time out
                    self._disconnect()
                    self._note_failure(Error(f"cannot call through {self._database.location}: {error!r}"))

    def _has_ended(self, active_at: float) -> bool:
        with self._lock:
            is_idle = self._is_closing or self._link is None or monotonic() > active_at + _CLOSE_AFTER_IDLE_S
            if self._calls or not is_idle:
                return False
            self._disconnect()
            assert self._wakeup
            self._wakeup.close()
            self._wakeup = self._outage = None
            return True

    def _disconnect(self) -> None:
        if self._link:
            self._link.connection.close()
            self._link = None

    def _note_failure(self, failure: str | Error) -> None:
        if isinstance(failure, str):
            self._outage, self._looked_at = failure, monotonic()
            return
        with self._lock:
            calls = list(self._calls.values())
            self._calls.clear()
            self._unsent.clear()
        for call in calls:
            call.deliver(type(failure)(str(failure)))

    def _sleep(self, woken: socket.socket, quiet_s: float) -> None:
        if self._link is None:
            return
        connection = self._link.connection
        # One that came during a query leaves the descriptor unreadable.
        if connection.was_notified() or (self._unsent and not self._outage):
            return
        if not self._calls:
            sleep_s = 0.0 if self._is_closing else _CLOSE_AFTER_IDLE_S
        elif self._outage:
            sleep_s = _RETRY_S
        elif connection.is_pooled:
            sleep_s = min(max(quiet_s / 3, _POOLED_POLL_S[0]), _POOLED_POLL_S[1])
        else:
            sleep_s = _POLL_S
        poller = select.poll()
        for fd in (woken.fileno(), connection.fileno()):
            poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll(1000 * sleep_s):
            if fd == woken.fileno():
                woken.recv(4096)
            else:
                connection.was_notified()

    def _exchange(self) -> None:
        if self._link is None:
            self._link = self._database.connect()
            if not self._link.connection.is_pooled:
                self._link.connection.execute(f"listen {self._name}")
        # In an outage it only looks, so that a caller who gives up can be told that nothing was stored.
        sending = {} if self._outage else self._take_unsent()
        awaited = self._awaited()
        values = [
            self._name,
            [call.request.channel for call in sending] or None,
            [frame for frame, _ in sending.values()] or None,
            [getattr(call.request, "id", None) or 0 for call in sending] or None,
            list(awaited) or None,
        ]
        ask = (_ASK.format(schemas.quoted(self._link.schema)), *values)
        ((has_node, frames, ended),) = self._link.connection.in_one_trip([(BEGIN,), ask, ("commit",)])[1]
        self._outage = None if has_node else self._no_node
        self._looked_at = monotonic()
        with self._lock:
            for call, (frame, was_sent) in sending.items():
                if not has_node:
                    call.pending.was_sent = was_sent
                elif self._unsent.get(call) is frame:
                    del self._unsent[call]
                    call.unsent_since = None
        answered = self._deliver(frames)
        for run_id in ended if has_node else ():
            for call in awaited[run_id] - answered:
                call.deliver(_ASK_AGAIN)

    def _take_unsent(self) -> dict[Call, tuple[bytes, bool]]:
        """Each frame comes with whether an earlier one of its call was sent. It stays queued until it has arrived."""
        sending = {}
        size = 0
        with self._lock:
            for call, frame in self._unsent.items():
                sending[call] = frame, call.pending.was_sent
                call.pending.was_sent = True
                size += len(frame)
                if len(sending) == _FRAMES_AT_ONCE or size > _BYTES_AT_ONCE:
                    break
        return sending

    def _awaited(self) -> dict[int, set[Call]]:
        """The runs to look at, in case the node that was to report their end is gone."""
        awaited: dict[int, set[Call]] = {}
        if monotonic() >= self._look_for_ended_at:
            with self._lock:
                for call in self._calls.values():
                    if isinstance(call.request, requests.WaitRun) and call not in self._unsent:
                        awaited.setdefault(call.request.id, set()).add(call)
            self._look_for_ended_at = monotonic() + max(_POLL_S * 0.9, len(awaited) * _POLL_EACH_S)
        return awaited

    def _deliver(self, frames: list[bytes]) -> set[Call]:
        answered = set()
        for reply in map(requests.decode_reply, frames):
            if call := self._calls.get(reply.channel):
                call.deliver(reply)
                answered.add(call)
        return answered
