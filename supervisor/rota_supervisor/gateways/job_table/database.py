"""One connection to the application's database: made when it is needed, and never waited on for long."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import psycopg

from rota_supervisor.gateways.job_table.connection import read_connection

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

_TIMEOUT_S = 10.0
_DEFAULTS: dict[str, Any] = {"connect_timeout": 5, "application_name": "rota job_table"}
_SETTINGS = """
    set lock_timeout = '250ms';
    set statement_timeout = '8s';
    set idle_in_transaction_session_timeout = '10s';
    -- The server would take two hours to notice that this machine is gone, and keep its locks until then.
    set tcp_keepalives_idle = 10;
    set tcp_keepalives_interval = 5;
    set tcp_keepalives_count = 3;
    -- A claim that a crash of the server undid would let its row run twice.
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off';
"""


class Database:
    """`prepare` runs on each new connection."""

    def __init__(self, given: str, folder: str, prepare: Callable[[Connection], Awaitable[None]]) -> None:
        self._given, self._folder, self._prepare = given, folder, prepare
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()
        self._outage: str | None = None

    @contextlib.asynccontextmanager
    async def transaction(self, *, fail_fast: bool = False) -> AsyncIterator[Connection]:
        """With `fail_fast` it fails at once during an outage, and leaves it to others to connect again."""
        self._refuse_if(fail_fast)
        async with self._turn:
            self._refuse_if(fail_fast)
            try:
                if self._connection is None or self._connection.closed:
                    self._connection, self._outage = await self._connect(), None
                async with _bounded_transaction(self._connection):
                    yield self._connection
            except psycopg.OperationalError as error:
                if self._connection is None or self._connection.closed:
                    self._outage = str(error)
                raise

    def _refuse_if(self, fail_fast: bool) -> None:
        if fail_fast and self._outage:
            raise psycopg.OperationalError(self._outage)

    async def events(self, wait_s: float) -> list[str]:
        """The payloads that have come, or the first to come within that time."""
        assert self._connection
        return [event.payload async for event in self._connection.notifies(timeout=wait_s, stop_after=1)]

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _connect(self) -> Connection:
        # The file is read each time, so a changed password needs no reload.
        parameters = _DEFAULTS | read_connection(self._given, self._folder) | {"client_encoding": "utf8"}
        connection = await psycopg.AsyncConnection.connect(
            psycopg.conninfo.make_conninfo(**parameters), autocommit=True, prepare_threshold=None
        )
        try:
            # A claim must see what was committed while it waited for its lock.
            await connection.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)
            async with _bounded_transaction(connection):
                await connection.execute(_SETTINGS)
                await self._prepare(connection)
        except BaseException:
            await connection.close()
            raise
        return connection


@contextlib.asynccontextmanager
async def _bounded_transaction(connection: Connection) -> AsyncIterator[None]:
    """Cancelling a query needs the server's help, which a dead link does not give; so the link is cut."""
    with socket.socket(fileno=os.dup(connection.fileno())) as link:

        def cut() -> None:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

        loop = asyncio.get_running_loop()
        deadline = loop.call_later(_TIMEOUT_S, cut)
        try:
            async with connection.transaction():
                yield
        except psycopg.OperationalError:
            if connection.closed and loop.time() >= deadline.when():
                raise psycopg.OperationalError(f"no answer for {_TIMEOUT_S:.0f} s") from None
            raise
        finally:
            deadline.cancel()
