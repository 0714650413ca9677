"""The few connections on which a process stores its submits, each in one round trip."""

from __future__ import annotations

import select
import time
from time import monotonic

import psycopg
from psycopg import errors

from rota_protocol.client.call_limit import CallLimit
from rota_protocol.client.postgres import schemas, submit
from rota_protocol.client.postgres.database import SILENCE_S, Database, Link
from rota_protocol.client.transport import unavailable
from rota_protocol.errors import Error
from rota_protocol.messages.requests import Request
from rota_protocol.system.database_connection import BEGIN

SIZE = 4
_RETRY_S = 0.1
_BYTES_PER_S = 2**20 / 2
# A submit that waits for another transaction's name gives up its connection between tries.
_SUBMIT = (
    "select {}.submit_calls($1, $2) from (select set_config('lock_timeout', '100', true) offset 0) settings"
)


class Pool:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.limit = CallLimit(SIZE)
        self._idle: list[Link] = []
        self._outage = f"{database.location} did not answer"

    def call(
        self, request: Request, arguments: submit.Arguments, called_at: float, timeout_s: float
    ) -> bytes:
        """Calls `submit_calls`. A receipt makes that safe to repeat."""
        stores = bool(arguments[1])
        extra_s = sum(map(len, arguments)) / _BYTES_PER_S
        was_sent = False
        problem = deadline = None
        while (left_s := (deadline or self.limit.deadline(called_at, timeout_s + extra_s)) - monotonic()) > 0:
            if not self.limit.places.acquire(timeout=left_s):
                continue
            deadline = deadline or self.limit.deadline(called_at, timeout_s + extra_s)
            link = None
            try:
                link = self._take()
                link.connection.timeout_s = min(deadline - monotonic(), SILENCE_S + extra_s)
                answer = _execute(link, arguments, stores)
                self.limit.note_answer()
                self._idle.append(link)
                link = None
                return answer
            except (errors.LockNotAvailable, errors.DeadlockDetected):
                problem = (
                    f"an open transaction is submitting under the name {getattr(request, 'unique', None)!r}"
                )
                link = self._keep_if_usable(link)
            except (psycopg.Error, Error) as error:
                was_sent |= stores and link is not None
                explained = self._database.explain(error)
                if isinstance(explained, Error):
                    raise explained from None
                problem = self._outage = explained
                self.close()  # the others lead to the same server
            finally:
                if link:
                    link.connection.close()
                self.limit.places.release()
            time.sleep(max(0.0, min(_RETRY_S, deadline - monotonic())))
        raise unavailable(problem or self._outage, request, was_sent)

    def _take(self) -> Link:
        while link := self._pop():
            # An idle connection has something to read only if the server has ended it.
            poller = select.poll()
            poller.register(link.connection.fileno(), select.POLLIN)
            if not poller.poll(0):
                return link
            link.connection.close()
        return self._database.connect()

    def _keep_if_usable(self, link: Link | None) -> Link | None:
        """Returns it if it must be closed."""
        try:
            if link:
                link.connection.rollback()
                self._idle.append(link)
        except psycopg.Error:
            return link
        return None

    def _pop(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        while link := self._pop():
            link.connection.close()


def _execute(link: Link, arguments: submit.Arguments, stores: bool) -> bytes:
    statements = [(BEGIN,), (_SUBMIT.format(schemas.quoted(link.schema)), *arguments), ("commit",)]
    if stores:
        # After the commit: within it, a notification would make all clients' commits take turns.
        statements.append(("select pg_notify($1, 'work')", link.schema))
    return bytes(link.connection.in_one_trip(statements)[1][0][0])
