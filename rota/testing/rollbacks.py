"""Learning that the transaction in which a run was submitted has rolled back, or a savepoint around the submit."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any

from rota.testing.inline_worker import outside_any_loop
from rota_protocol.client.postgres.drivers import Driver, Library, Rows


class Fate(Enum):
    OPEN = auto()
    COMMITTED = auto()
    ROLLED_BACK = auto()


Watch = Callable[[], Fate]

# A row's `xmin` is the only place that shows the id of a savepoint's own transaction.
_MAKE_TABLE = "create temporary table if not exists rota_test_submits()"
_NEW_TRANSACTION_ID = """
    insert into rota_test_submits default values returning (txid_current() >> 32 << 32) + xmin::text::bigint
"""
_FATES = {"committed": Fate.COMMITTED, "aborted": Fate.ROLLED_BACK}


def watch(driver: Driver[Rows]) -> Watch:
    connection = driver.connection
    if driver.library is Library.DJANGO:
        return _watch_django(connection)
    if driver.library is Library.SQLALCHEMY:
        return _SqlAlchemyWatch(connection)
    with connection.cursor() as cursor:
        cursor.execute(_MAKE_TABLE)
    return _watch_on_server(connection.info, driver.rows(_NEW_TRANSACTION_ID)[0][0])


async def watch_async(driver: Driver[Awaitable[Rows]]) -> Watch:
    connection = driver.connection
    if driver.library is Library.SQLALCHEMY:
        return _SqlAlchemyWatch(connection.sync_connection)
    await connection.execute(_MAKE_TABLE)
    ((number,),) = await driver.rows(_NEW_TRANSACTION_ID)
    if driver.library is Library.ASYNCPG:
        return _watch_with_asyncpg(connection, number)
    return _watch_on_server(connection.info, number)


def _watch_django(connection: Any) -> Watch:
    """Django forgets an `on_commit` callback when its transaction or savepoint rolls back."""
    if not connection.in_atomic_block:
        return lambda: Fate.COMMITTED
    committed: list[bool] = []

    def note_commit() -> None:
        committed.append(True)

    connection.on_commit(note_commit)
    # `django.db.connection` stands for another connection in each thread.
    own = connection.cursor().db

    def fate() -> Fate:
        if committed:
            return Fate.COMMITTED
        return Fate.OPEN if any(note_commit in entry for entry in own.run_on_commit) else Fate.ROLLED_BACK

    return fate


class _SqlAlchemyWatch:
    def __init__(self, connection: Any) -> None:
        from sqlalchemy import event

        self._fate = Fate.OPEN
        # Savepoints that were begun after the submit do not concern it.
        self._later_savepoints = 0
        if not connection.in_transaction():
            connection.begin()  # as the statement of a real submit would
        event.listen(connection, "commit", lambda _: self._end(Fate.COMMITTED))
        event.listen(connection, "rollback", lambda _: self._end(Fate.ROLLED_BACK))
        event.listen(connection, "savepoint", lambda *_: self._count_savepoints(1))
        event.listen(connection, "release_savepoint", lambda *_: self._count_savepoints(-1))
        event.listen(connection, "rollback_savepoint", lambda *_: self._roll_back_savepoint())

    def __call__(self) -> Fate:
        return self._fate

    def _end(self, fate: Fate) -> None:
        if self._fate is Fate.OPEN:
            self._fate = fate

    def _count_savepoints(self, change: int) -> None:
        self._later_savepoints = max(0, self._later_savepoints + change)

    def _roll_back_savepoint(self) -> None:
        if not self._later_savepoints:
            self._end(Fate.ROLLED_BACK)
        self._count_savepoints(-1)


def _watch_on_server(info: Any, transaction_id: int) -> Watch:
    """It asks on a connection of its own, because the caller's may be closed by then."""
    import psycopg

    login = {name: getattr(info, name) for name in ("host", "port", "dbname", "user", "password")}

    def fate() -> Fate:
        with psycopg.connect(**login) as connection:
            ((status,),) = connection.execute("select txid_status(%s)", [transaction_id])
        return _FATES.get(status, Fate.OPEN)

    return fate


def _watch_with_asyncpg(connection: Any, transaction_id: int) -> Watch:
    import asyncpg

    # asyncpg has no public way to tell where a connection leads.
    address, given = connection._addr, connection._params
    host, port = address if isinstance(address, tuple) else address.rsplit("/.s.PGSQL.", 1)

    async def ask() -> str:
        own = await asyncpg.connect(
            host=host, port=port, user=given.user, password=given.password, database=given.database
        )
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback(own.close)
            return str(await own.fetchval("select txid_status($1)", transaction_id))

    return lambda: _FATES.get(outside_any_loop(lambda: asyncio.run(ask())), Fate.OPEN)
