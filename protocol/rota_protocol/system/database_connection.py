"""A connection to the PostgreSQL server that accepts writes, on which no call waits for ever."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import make_conninfo
from psycopg.waiting import Wait

from rota_protocol.system.database_url import ASK_THE_SERVER, READ_ONLY, connection_defaults, is_read_only

T = TypeVar("T")
# SQL with the server's placeholders, and then its values.
Statement = tuple[Any, ...]

BEGIN = "begin isolation level read committed"


class BoundedConnection(psycopg.Connection[Any]):
    """A link that silently drops all it is sent looks alive to TCP, so the limit on a call has to be ours."""

    timeout_s = math.inf
    is_pooled = False
    beat: Callable[[], None] | None = None

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._bounded(gen), *args, **kwargs)

    def in_one_trip(self, statements: Sequence[Statement]) -> list[list[Any]]:
        """Returns the rows of each, or raises the first error.

        psycopg's own pipeline is not used, because after a timeout it waits again, and logs.
        """
        libpq = self.pgconn
        libpq.enter_pipeline_mode()
        transformer = Transformer(self)
        for query, *values in statements:
            dumped = transformer.dump_sequence(values, [PyFormat.BINARY] * len(values))
            libpq.send_query_params(
                query.encode(), dumped, transformer.types, transformer.formats, pq.Format.BINARY
            )
        libpq.pipeline_sync()
        results: list[pq.abc.PGresult] = self.wait(self._results())
        libpq.exit_pipeline_mode()
        rows = []
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
            transformer.set_pgresult(result)
            rows.append(transformer.load_rows(0, result.ntuples, tuple))
        return rows

    def _results(self) -> Generator[Wait, Any, list[pq.abc.PGresult]]:
        libpq = self.pgconn
        results: list[pq.abc.PGresult] = []
        while libpq.flush():
            yield Wait.RW
            libpq.consume_input()
        while libpq.status == pq.ConnStatus.OK:
            if libpq.is_busy():
                yield Wait.R
                libpq.consume_input()
            elif (result := libpq.get_result()) is not None:
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    return results
                results.append(result)
        raise psycopg.OperationalError(libpq.get_error_message())

    def was_notified(self) -> bool:
        """Since the last time that this was asked. It raises if the server has ended the connection."""
        self.pgconn.consume_input()
        return bool(list(iter(self.pgconn.notifies, None)))

    def _bounded(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        heard_at = time.monotonic()
        ready = None
        try:
            while True:
                ready = yield steps.send(ready)
                if self.beat:
                    self.beat()
                if ready:
                    heard_at = time.monotonic()
                elif time.monotonic() > heard_at + self.timeout_s:
                    raise psycopg.OperationalError(f"no answer within {self.timeout_s:g}s")
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def connect(url: str, application: str, timeout_s: float) -> BoundedConnection:
    """It is in autocommit mode, and prepares no statement, as those do not survive a pooler."""
    connection = _open(url, application)
    connection.timeout_s = timeout_s
    try:
        facts = connection.execute(
            "select pg_backend_pid(), current_setting('transaction_read_only')::boolean"
        )
        ((pid, read_only),) = facts.fetchall()
        if read_only:
            raise psycopg.errors.ReadOnlySqlTransaction(READ_ONLY)
    except BaseException:
        connection.close()
        raise
    # A pooler makes up the pid that it announces.
    connection.is_pooled = pid != connection.info.backend_pid
    return connection


def _open(url: str, application: str) -> BoundedConnection:
    open_with = functools.partial(
        BoundedConnection.connect, autocommit=True, prepare_threshold=None, client_encoding="utf8"
    )
    defaults = connection_defaults(url, connect_timeout="3", fallback_application_name=application)
    try:
        return open_with(make_conninfo(url, **defaults))
    except psycopg.OperationalError as error:
        if not (is_read_only(error) and "target_session_attrs" in defaults):
            raise
    return open_with(make_conninfo(url, **defaults | ASK_THE_SERVER))
