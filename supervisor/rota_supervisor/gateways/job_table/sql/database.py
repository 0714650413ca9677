"""One connection to the application's database: made when it is needed, and never waited on for long."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import psycopg
from psycopg.conninfo import make_conninfo

from rota_protocol.system.database_url import ASK_THE_SERVER, connection_defaults, is_read_only
from rota_supervisor.gateways.job_table.sql import pooler
from rota_supervisor.gateways.job_table.sql.connection import read_connection
from rota_supervisor.gateways.job_table.sql.session import Connection, NoAnswer, Session

_LEAST_TIMEOUT_S = 10.0
_MAX_DOUBLINGS = 6
_SLOWNESS_LASTS_S = 300.0
_TIMED_OUT = (NoAnswer, psycopg.errors.QueryCanceled, psycopg.errors.IdleInTransactionSessionTimeout)


class _Timeout:
    """Doubles when a transaction runs into it, so that a database which is only slow gets to finish."""

    def __init__(self) -> None:
        self._doublings = 0
        self._slow_until = 0.0

    @property
    def seconds(self) -> float:
        return _LEAST_TIMEOUT_S * 2.0**self._doublings

    def note(self, took_s: float, was_given_up: bool) -> None:
        now = time.monotonic()
        if took_s > _LEAST_TIMEOUT_S / 2:
            self._slow_until = now + _SLOWNESS_LASTS_S
            if was_given_up:
                self._doublings = min(self._doublings + 1, _MAX_DOUBLINGS)
        elif now > self._slow_until:
            self._doublings = 0


class Database:
    """`check` runs on each new connection, and so does `listen` unless a pooler shares its session."""

    def __init__(
        self,
        given: str,
        folder: str,
        check: Callable[[Connection], Awaitable[None]],
        listen: Callable[[Connection], Awaitable[None]] | None = None,
    ) -> None:
        self._given = given
        self._folder = folder
        self._check = check
        self._listen = listen
        self._session: Session | None = None
        self._lock = asyncio.Lock()
        self._timeout = _Timeout()
        self._outage: str | None = None
        # Whether a pooler lends the session to others, so that nothing may outlive a transaction.
        self.is_shared = False

    @contextlib.asynccontextmanager
    async def transaction(self, *, fail_fast: bool = False) -> AsyncIterator[Connection]:
        """With `fail_fast` it fails at once during an outage, and leaves it to others to connect again."""
        self._refuse_if(fail_fast)
        async with self._lock:
            self._refuse_if(fail_fast)
            began_at = time.monotonic()
            was_given_up = False
            try:
                if self._session is None or self._session.connection.closed:
                    self._session = await self._connect()
                    self._outage = None
                    began_at = time.monotonic()
                session = self._session
                pid = self._session.pid
                async with session.transaction(self._timeout.seconds) as db:
                    if session.pid != pid and not self.is_shared:
                        await db.close()
                        raise psycopg.OperationalError("a pooler has begun to share our session")
                    yield db
            except psycopg.Error as error:
                was_given_up = isinstance(error, _TIMED_OUT)
                if self._session is None or self._session.connection.closed:
                    self._outage = str(error)
                raise
            finally:
                self._timeout.note(time.monotonic() - began_at, was_given_up)

    def _refuse_if(self, fail_fast: bool) -> None:
        if fail_fast and self._outage:
            raise psycopg.OperationalError(self._outage)

    async def events(self, wait_s: float) -> list[str]:
        """The payloads that have come, or the first to come within that time."""
        assert self._session
        events = self._session.connection.notifies(timeout=wait_s, stop_after=1)
        return [event.payload async for event in events]

    async def close(self) -> None:
        if self._session:
            await self._session.aclose()

    async def _connect(self) -> Session:
        # The file is read each time, so a changed password needs no reload.
        conninfo, defaults = await asyncio.to_thread(self._read_connection)
        session = await _open(conninfo, defaults)
        timeout_s = self._timeout.seconds
        try:
            await session.set_up(timeout_s)
            self.is_shared = False
            if session.is_pooled:
                async with contextlib.aclosing(await _open(conninfo, defaults)) as other:
                    self.is_shared = await pooler.shares_sessions(session, other, timeout_s)
            async with session.transaction(timeout_s) as db:
                await self._check(db)
                if self._listen and not self.is_shared:
                    await self._listen(db)
        except BaseException:
            await session.aclose()
            raise
        return session

    def _read_connection(self) -> tuple[str, dict[str, str]]:
        """The user's keywords, and our defaults for the rest."""
        keywords = read_connection(self._given, self._folder) | {"client_encoding": "utf8"}
        conninfo = make_conninfo(**keywords)
        return conninfo, connection_defaults(conninfo, connect_timeout="5", application_name="rota job_table")


async def _open(conninfo: str, defaults: dict[str, str]) -> Session:
    connect = functools.partial(Connection.connect, autocommit=True, prepare_threshold=None)
    try:
        return Session(await connect(make_conninfo(conninfo, **defaults)))
    except psycopg.OperationalError as error:
        if not (is_read_only(error) and "target_session_attrs" in defaults):
            raise
    return Session(await connect(make_conninfo(conninfo, **defaults | ASK_THE_SERVER)))
