"""The database connections that applications hold, behind one interface. Only the caller's library is imported."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from rota_protocol.errors import Refused

Rows = Sequence[Sequence[Any]]
Result = TypeVar("Result")


class Library(Enum):
    PSYCOPG = auto()
    PSYCOPG2 = auto()
    DJANGO = auto()
    SQLALCHEMY = auto()
    ASYNCPG = auto()


class Driver(NamedTuple, Generic[Result]):
    """`connection` is the caller's, or for a session the connection of its transaction."""

    library: Library
    connection: Any
    database: str
    execute: Callable[[Any, str, Sequence[Any]], Result]

    def rows(self, statement: str, *values: object) -> Result:
        """Each `{}` in the statement stands for a value."""
        mark = {Library.SQLALCHEMY: ":value{}", Library.ASYNCPG: "${}"}.get(self.library, "%s")
        marks = [mark.format(number) for number in range(1, len(values) + 1)]
        return self.execute(self.connection, statement.format(*marks), values)


def driver_of(connection: Any) -> Driver[Rows]:
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if _is(connection, "sqlalchemy.engine", "Connection"):
        return Driver(Library.SQLALCHEMY, connection, connection.dialect.name, _on_sqlalchemy)
    if _is(connection, "psycopg", "Connection"):
        return Driver(Library.PSYCOPG, connection, "postgresql", _on_psycopg)
    if _is(connection, "psycopg2.extensions", "connection"):
        return Driver(Library.PSYCOPG2, connection, "postgresql", _on_psycopg2)
    if _is(connection, "django.utils.connection", "ConnectionProxy") or _is(
        connection, "django.db.backends.base.base", "BaseDatabaseWrapper"
    ):
        return Driver(Library.DJANGO, connection, connection.vendor, _on_django)
    raise Refused(
        "connection must be a psycopg Connection, a SQLAlchemy Session or Connection, or Django's connection, "
        f"not {type(connection).__qualname__}; an async one needs submit_async or AsyncClient"
    )


async def driver_of_async(connection: Any) -> Driver[Awaitable[Rows]]:
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"):
        connection = await connection.connection()
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        return Driver(Library.SQLALCHEMY, connection, connection.dialect.name, _on_sqlalchemy_async)
    if _is(connection, "psycopg", "AsyncConnection"):
        return Driver(Library.PSYCOPG, connection, "postgresql", _on_psycopg_async)
    if _is(connection, "asyncpg", "Connection"):
        return Driver(Library.ASYNCPG, connection, "postgresql", _on_asyncpg)
    raise Refused(
        "connection must be a psycopg AsyncConnection, a SQLAlchemy AsyncSession or AsyncConnection, or an asyncpg "
        f"Connection, not {type(connection).__qualname__}; a blocking one needs the blocking submit"
    )


def _is(connection: object, module: str, *classes: str) -> bool:
    imported = sys.modules.get(module)
    return any(isinstance(connection, getattr(imported, name, ())) for name in classes)


def _on_psycopg(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    import psycopg.rows

    with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        return cursor.execute(statement, values).fetchall()


async def _on_psycopg_async(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    import psycopg.rows

    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(statement, values)
        return await cursor.fetchall()


def _on_psycopg2(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    with connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor) as cursor:
        cursor.execute(statement, values)
        return list(cursor.fetchall())


def _on_django(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    """It goes beneath Django's cursor, which logs each statement with its values filled in."""
    with connection.cursor(), connection.wrap_database_errors:
        connection.validate_no_broken_transaction()
        return driver_of(connection.connection).execute(connection.connection, statement, values)


def _on_sqlalchemy(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    import sqlalchemy

    if connection.dialect.driver not in (
        "psycopg",
        "psycopg2",
        "asyncpg",
    ):  # another may misread a memoryview
        raise Refused(f"connection must use psycopg, psycopg2 or asyncpg, not {connection.dialect.driver}")
    named = {f"value{number}": value for number, value in enumerate(values, 1)}
    return list(connection.execute(sqlalchemy.text(statement), named))


async def _on_sqlalchemy_async(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    return list(await connection.run_sync(_on_sqlalchemy, statement, values))


async def _on_asyncpg(connection: Any, statement: str, values: Sequence[Any]) -> Rows:
    return list(await connection.fetch(statement, *values))
