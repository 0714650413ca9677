"""A connection's transactions. Each has a deadline, and its settings last only as long as it does."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

import psycopg

from rota_protocol.system.database_url import READ_ONLY

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# A claim that meets a lock is tried again later, so that it holds up no other claim.
_LOCK_TIMEOUT_MS = 250
# The server would take two hours to notice that this machine is gone, and keep its locks until then.
_KEEPALIVES = {"tcp_keepalives_idle": "10", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3"}
_TIMEOUTS = ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")

_USERS_SETTINGS = "select name, setting from pg_settings where name = any(%s) and source <> 'default'"
_SET = "select set_config(name, value, %s) from unnest(%s::text[], %s::text[]) settings(name, value)"
# A claim that a crash of the server undid would let its row run twice, so no commit may be asynchronous.
_BEGIN = f"""
    select pg_backend_pid(), current_setting('transaction_read_only')::bool, array({_SET}),
        case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end
"""


class NoAnswer(psycopg.OperationalError):
    """A transaction outlasted its deadline."""


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # The server process that ran the latest transaction.
        self.pid = 0
        self._users_settings: dict[str, str] = {}

    @property
    def is_pooled(self) -> bool:
        """Whether a pooler is in between. One announces a made-up pid, which differs from the server's own."""
        return self.pid != self.connection.info.backend_pid

    async def set_up(self, timeout_s: float) -> None:
        db = self.connection
        # A claim must see what was committed while it waited for its lock.
        await db.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
        with self.deadline(timeout_s):
            cursor = await db.execute(_USERS_SETTINGS, [[*_TIMEOUTS, *_KEEPALIVES]])
            self._users_settings = dict(await cursor.fetchall())
            await self.read_pid()
            if not self.is_pooled:
                ours = self._unless_set(_KEEPALIVES)
                await db.execute(_SET, [False, list(ours), list(ours.values())])

    async def aclose(self) -> None:
        await self.connection.close()

    async def read_pid(self) -> int:
        cursor = await self.connection.execute("select pg_backend_pid()")
        self.pid = int((await cursor.fetchall())[0][0])
        return self.pid

    @contextlib.asynccontextmanager
    async def transaction(self, timeout_s: float) -> AsyncIterator[Connection]:
        db = self.connection
        ours = self._timeouts(timeout_s)
        with self.deadline(timeout_s):
            async with db.transaction():
                cursor = await db.execute(_BEGIN, [True, list(ours), list(ours.values())])
                [(self.pid, is_read_only, *_)] = await cursor.fetchall()
                if is_read_only:
                    await db.close()  # another of the hosts may take writes by now
                    raise psycopg.OperationalError(READ_ONLY)
                yield db

    def _timeouts(self, timeout_s: float) -> dict[str, str]:
        users_lock_ms = int(self._users_settings.get("lock_timeout", 0)) or _LOCK_TIMEOUT_MS
        defaults = {
            # Shorter than the deadline, so that the server gives up first and the connection survives.
            "statement_timeout": f"{800 * timeout_s:.0f}",
            "idle_in_transaction_session_timeout": f"{1000 * timeout_s:.0f}",
        }
        return self._unless_set(defaults) | {"lock_timeout": str(min(users_lock_ms, _LOCK_TIMEOUT_MS))}

    def _unless_set(self, ours: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in ours.items() if name not in self._users_settings}

    @contextlib.contextmanager
    def deadline(self, timeout_s: float) -> Iterator[None]:
        """Shuts the socket down after the timeout.

        Cancelling the query would not do: that needs the server to answer, and the network may be dead.
        """
        loop = asyncio.get_running_loop()
        with socket.socket(fileno=os.dup(self.connection.fileno())) as stream:
            expiry = loop.call_later(timeout_s, _shut_down, stream)
            try:
                yield
            except psycopg.Error:
                if self.connection.closed and loop.time() >= expiry.when():
                    raise NoAnswer(f"no answer for {timeout_s:.0f} s") from None
                raise
            finally:
                expiry.cancel()


def _shut_down(stream: socket.socket) -> None:
    with contextlib.suppress(OSError):
        stream.shutdown(socket.SHUT_RDWR)
