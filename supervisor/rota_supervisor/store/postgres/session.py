"""One connection to PostgreSQL, on which no call waits for ever and nothing outlives its transaction.

Settings and locks last for one transaction only, so a pooler in transaction mode changes nothing but speed.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import psycopg
from psycopg import errors, sql

from rota_protocol.system import database_connection
from rota_protocol.system.database_connection import BEGIN, BoundedConnection
from rota_protocol.system.database_url import (
    READ_ONLY,
    is_read_only,
    location,
    read_url,
)
from rota_protocol.values.text import first_line
from rota_supervisor.store.interface import Conflict, StoreBusy, StoreError

Query = str | sql.Composed
Values = Sequence[Any] | Mapping[str, Any] | None

# Until a transaction sets its own.
_LOCK_WAIT_MS = 2000
# Tables go from empty to millions of rows between two analyses, so each statement is written for an index and
# the planner is left no other way. For that reason too, rows are joined by `between`: an equality would let it
# walk the whole table as the outer side.
_PLANNER = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "enable_material": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
    "plan_cache_mode": "force_generic_plan",
}
_GENERAL_SETTINGS = """
    select name, setting from pg_settings
    where name in ('synchronous_commit', 'idle_in_transaction_session_timeout')
      and source not in ('client', 'user', 'database user')
"""


class Lock(IntEnum):
    MIGRATION = 0
    NODE = 1
    ADMISSION = 2
    UPKEEP = 3
    GATE = 4
    CONCURRENCY = 5
    LIMITS = 6


class Session:
    """`timeout_s` bounds each call, and the pauses within a transaction."""

    def __init__(
        self, url: str, schema: str, timeout_s: float, beat: Callable[[], None] | None = None
    ) -> None:
        given = read_url(url, "database")
        self._url = url
        self.schema = schema
        self.timeout_s = timeout_s
        self.beat = beat
        self._password = str(given.get("password") or "")
        self.location = f"{location(given)} (schema {schema})"
        self._lock_space = zlib.crc32(schema.encode()) >> 4 << 3
        self.connection: BoundedConnection | None = None
        self.is_pooled = False
        # The statement that each transaction must begin with behind a pooler.
        self.local_settings: list[str] = []

    def connect(self) -> None:
        self.close()
        self.connection = connection = database_connection.connect(self._url, "rota", self.timeout_s)
        connection.beat = self.beat
        self._cursor = connection.cursor(binary=True)
        self._scripts = connection.cursor()
        self.is_pooled = connection.is_pooled
        path = f"{sql.Identifier(self.schema).as_string(connection)}, pg_temp"
        settings = {"search_path": path, "lock_timeout": str(_LOCK_WAIT_MS)} | self._safeguards() | _PLANNER
        calls = (sql.SQL("set_config({}, {}, {})").format(*one, self.is_pooled) for one in settings.items())
        setup = f"select {sql.SQL(', ').join(calls).as_string(connection)}"
        self.local_settings = [setup] if self.is_pooled else []
        if not self.is_pooled:
            self.script(setup)
            connection.prepare_threshold = 0

    def _safeguards(self) -> dict[str, str]:
        """Each only tightens what the server has, and gives way to a value that was set for Rota's role or URL."""
        general = dict(self.rows(_GENERAL_SETTINGS))
        idle_ms = self._milliseconds(self.timeout_s)
        safeguards = {}
        if general.get("synchronous_commit") == "off":
            safeguards["synchronous_commit"] = "on"
        if not 0 < int(general.get("idle_in_transaction_session_timeout", idle_ms)) <= idle_ms:
            safeguards["idle_in_transaction_session_timeout"] = str(idle_ms)
        return safeguards

    def close(self) -> None:
        if self.connection:
            self.connection.close()
            self.connection = None

    def begin(self, lock_wait_s: float, then: str = "") -> psycopg.Cursor[Any]:
        """`then` is a statement that shares the round trip; the cursor has its rows."""
        lock_wait = f"set local lock_timeout = {self._milliseconds(lock_wait_s)}"
        return self.script("; ".join([BEGIN, *self.local_settings, lock_wait, then]))

    def script(self, statements: str) -> psycopg.Cursor[Any]:
        """The cursor has the rows of the last statement."""
        self._scripts.execute(statements, prepare=False)
        while self._scripts.nextset():
            pass
        return self._scripts

    def execute(self, query: Query, values: Values = None) -> psycopg.Cursor[Any]:
        return self._cursor.execute(query, values)

    def rows(self, query: Query, values: Values = None) -> list[Any]:
        return self.execute(query, values).fetchall()

    def row(self, query: Query, values: Values = None) -> Any:
        return self.execute(query, values).fetchone()

    def column(self, query: Query, values: Values = None) -> list[Any]:
        return [value for (value,) in self.rows(query, values)]

    def value(self, query: Query, values: Values = None) -> Any:
        row = self.row(query, values)
        return row and row[0]

    def lock_class(self, kind: Lock) -> int:
        """The first of an advisory lock's two numbers."""
        return self._lock_space + kind

    def own_lock(self, kind: Lock, name: str = "") -> str:
        """An expression that takes a lock which no other name shares."""
        return f"pg_advisory_xact_lock({self.lock_class(kind)}, {zlib.crc32(name.encode()) >> 1})"

    def explain(self, error: Exception) -> StoreError | None:
        if not isinstance(error, psycopg.Error):
            return None
        cause = first_line(error.diag.message_primary or str(error))
        if self._password:
            cause = cause.replace(f":{self._password}@", ":***@")
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
            return Conflict(f"another transaction holds a lock in {self.location}")
        if isinstance(error, errors.DiskFull):
            return StoreError(f"the disk that holds {self.location} is full")
        if is_read_only(error):
            self.close()  # after a failover, only a new connection reaches the new primary
            return StoreBusy(f"cannot write to {self.location}: {READ_ONLY}")
        if isinstance(error, psycopg.OperationalError | errors.IdleInTransactionSessionTimeout):
            self.close()
            return StoreBusy(f"cannot reach {self.location}: {cause}")
        if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
            return None
        return StoreError(f"{self.location} is failing: {cause}")

    @staticmethod
    def _milliseconds(seconds: float) -> int:
        return round(1000 * seconds)
