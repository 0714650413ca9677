"""A turn's statements, gathered and sent together, so that a round trip is made only when an answer is needed.

It drives libpq's pipeline mode itself, because psycopg's own sends each statement in a packet of its own, and spends
more time on one than the server does.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import select
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import PyFormat, Transformer

from rota_protocol.system.database_connection import BEGIN
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.session import Lock, Session, Values

Rows = list[Any]
# A statement is prepared once for each text and types of its values.
_Key = tuple[bytes, tuple[int, ...]]

_PLACEHOLDER = re.compile(r"%(?:\((\w+)\))?([sb])")
# Names that share a lock only take turns. The server's lock table has room for this many at its defaults.
_LOCKS_PER_KIND = 1024
# A larger statement is sent at once, and its result asked for, so that a long turn is not taken for silence.
_LARGE_BYTES = 32 * 1024
_BEAT_EVERY_MS = 100
_BINARY = int(pq.Format.BINARY)
_SYNC, _ERROR = int(pq.ExecStatus.PIPELINE_SYNC), int(pq.ExecStatus.FATAL_ERROR)
_IDLE, _FAILED = int(pq.TransactionStatus.IDLE), int(pq.TransactionStatus.INERROR)


@dataclass(slots=True)
class _Statement:
    text: bytes
    values: Sequence[Any] = ()
    types: tuple[int, ...] = ()
    formats: Sequence[int] = ()
    on_rows: Callable[[Rows], object] | None = None
    is_large: bool = False
    result: pq.abc.PGresult | None = None


class Pipeline:
    """It has the session's connection to itself. Unless it `gathers`, each statement waits for its answer."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.gathers = False
        self._unsent: list[_Statement] = []
        # What each result that is to come stands for: a statement, or the preparing of one.
        self._unanswered: list[_Statement | _Key] = []
        # The transaction's first query, until a statement needs it.
        self._opening: tuple[str, Values] | None = None
        self._is_in_transaction = False
        self._has_only_read = False
        self._statement_numbers = itertools.count()

    def attach(self) -> None:
        """Call it after each `connect` of the session."""
        connection = self.session.connection
        assert connection
        connection.adapters.register_dumper(arrays.Packed, arrays.PackedDumper)
        self._libpq = connection.pgconn
        self._libpq.enter_pipeline_mode()
        self._transformer = Transformer(connection)
        self._prepared: dict[_Key, bytes] = {}
        self._unanswered = []
        self._syncs_unanswered = 0

    def begin(self, query: str, values: Values, gathers: bool) -> None:
        """Nothing is sent, not even that first query, unless the transaction is used."""
        self.gathers = gathers
        self._opening = query, values

    def open(self) -> None:
        """Counts the transaction as used."""
        if self._opening:
            self._unsent += [_Statement(query.encode()) for query in (BEGIN, *self.session.local_settings)]
            self._unsent.append(self._statement(*self._opening))
            self._opening = None
            self._is_in_transaction = self._has_only_read = True

    def commit(self, afterwards: str | None = None, values: Values = None) -> None:
        self._opening = None
        if self._is_in_transaction:
            self._unsent.append(_Statement(b"commit"))
        if afterwards:
            self._unsent.append(self._statement(afterwards, values))
        # Nothing rests on the commit of a turn that has only read. A pooler could not follow the overlap.
        if self._has_only_read and len(self._unsent) == 1 and not (afterwards or self.session.is_pooled):
            self._write_unsent()
            self._sync()
            self._libpq.flush()
        elif self._is_in_transaction or afterwards:
            self.flush()
        self._is_in_transaction = self._has_only_read = False

    def rollback(self) -> None:
        """Drops a connection that cannot roll back at once."""
        self._unsent = []
        self._opening = None
        self._is_in_transaction = self._has_only_read = False
        if self.session.connection is None:
            return
        try:
            if self._unanswered:
                with contextlib.suppress(Conflict, errors.DataError, errors.IntegrityError):
                    self._await_answers()
            if self._libpq.transaction_status != _IDLE:
                self._write([_Statement(b"rollback")])
                self._await_answers()
        except psycopg.Error:
            self.session.close()

    def send(
        self, query: str, values: Values = None, on_rows: Callable[[Rows], object] | None = None
    ) -> Later[Rows]:
        """`on_rows` may be called only after the commit, so it must not use the store."""
        self.open()
        self._has_only_read &= _only_reads(query)
        self._unsent.append(statement := self._statement(query, values, on_rows))
        if not self.gathers:
            return Later.of(self._rows_of(statement))
        if statement.is_large:  # the server works on it while the turn goes on
            self._write_unsent()
            self._libpq.flush()
        return Later(functools.partial(self._rows_of, statement))

    def rows(self, query: str, values: Values = None) -> Rows:
        return self.send(query, values).get()

    def row(self, query: str, values: Values = None) -> Any:
        return next(iter(self.rows(query, values)), None)

    def column(self, query: str, values: Values = None) -> list[Any]:
        return first_column(self.rows(query, values))

    def value(self, query: str, values: Values = None) -> Any:
        row = self.row(query, values)
        return row and row[0]

    def lock(self, kind: Lock, names: Iterable[str]) -> None:
        """In one order on every node, so that two such calls cannot wait for each other."""
        numbers = sorted(set(map(lock_number, names)))
        query = "select count(pg_advisory_xact_lock(%s::int, number)) from unnest(%s::int[]) number"
        self.send(query, [self.session.lock_class(kind), arrays.literal(numbers)])

    def flush(self) -> None:
        """One round trip, if any statement is unanswered."""
        if self._unsent or self._unanswered:
            self._write_unsent()
            for statement in self._await_answers():
                if statement.on_rows:
                    statement.on_rows(self._rows_of(statement))

    def _rows_of(self, statement: _Statement) -> Rows:
        if statement.result is None:
            self.flush()
        assert statement.result is not None, "its turn was rolled back"
        if not (count := statement.result.ntuples):
            return []
        self._transformer.set_pgresult(statement.result)
        return self._transformer.load_rows(0, count, tuple)

    def _statement(
        self, query: str, values: Values = None, on_rows: Callable[[Rows], object] | None = None
    ) -> _Statement:
        text, names, formats = _numbered(query)
        if not values:
            return _Statement(text, on_rows=on_rows)
        given = [values[name] for name in names] if isinstance(values, Mapping) else values
        transformer = self._transformer
        dumped = transformer.dump_sequence(given, formats)
        is_large = sum(map(len, filter(None, dumped))) > _LARGE_BYTES
        return _Statement(text, dumped, transformer.types or (), transformer.formats or (), on_rows, is_large)

    def _write_unsent(self) -> None:
        statements, self._unsent = self._unsent, []
        if self._libpq.transaction_status == _FAILED:  # a commit would roll back, and report no error
            raise errors.InFailedSqlTransaction("an earlier statement has failed")
        self._write(statements)

    def _write(self, statements: list[_Statement]) -> None:
        libpq = self._libpq
        for one in statements:
            if self.session.is_pooled:
                libpq.send_query_params(one.text, one.values, one.types, one.formats, _BINARY)
            else:
                if (name := self._prepared.get(key := (one.text, one.types))) is None:
                    name = self._prepared[key] = b"rota_%d" % next(self._statement_numbers)
                    libpq.send_prepare(name, one.text, one.types)
                    self._unanswered.append(key)
                libpq.send_query_prepared(name, one.values, one.formats, _BINARY)
            self._unanswered.append(one)
            if one.is_large:
                libpq.send_flush_request()

    def _await_answers(self) -> list[_Statement]:
        """Raises the first error. The server has skipped all that came after it."""
        steps, self._unanswered = self._unanswered, []
        self._sync()
        for index, (step, result) in enumerate(zip(steps, self._results(), strict=True)):
            if result.status == _ERROR:
                for key in steps[index:]:
                    if isinstance(key, tuple):
                        del self._prepared[key]
                error = errors.error_from_result(result)
                is_conflict = isinstance(error, errors.SerializationFailure)
                raise Conflict(error.diag.message_primary) if is_conflict else error
            if isinstance(step, _Statement):
                step.result = result
        return [step for step in steps if isinstance(step, _Statement)]

    def _sync(self) -> None:
        self._libpq.pipeline_sync()
        self._syncs_unanswered += 1

    def _results(self) -> list[pq.abc.PGresult]:
        libpq = self._libpq
        results: list[pq.abc.PGresult] = []
        while libpq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while self._syncs_unanswered:
            while libpq.is_busy():
                self._wait(select.POLLIN)
            if libpq.status != pq.ConnStatus.OK:
                raise psycopg.OperationalError(libpq.get_error_message())
            if (result := libpq.get_result()) is not None:
                if result.status == _SYNC:
                    self._syncs_unanswered -= 1
                else:
                    results.append(result)
        return results

    def _wait(self, events: int) -> None:
        """A link that silently drops all it is sent looks alive to TCP, so the limit on a call has to be ours."""
        session = self.session
        poller = select.poll()
        poller.register(self._libpq.socket, events)
        give_up_at = time.monotonic() + session.timeout_s
        while True:
            is_ready = poller.poll(_BEAT_EVERY_MS)
            if session.beat:
                session.beat()
            if is_ready:
                return self._libpq.consume_input()
            if time.monotonic() > give_up_at:
                raise psycopg.OperationalError(f"no answer within {session.timeout_s:g}s")


def first_column(rows: Rows) -> list[Any]:
    return [row[0] for row in rows]


def lock_number(name: str) -> int:
    return zlib.crc32(name.encode()) % _LOCKS_PER_KIND


@functools.cache
def _only_reads(query: str) -> bool:
    """Its locks aside. A `select` can change rows only through a function, and none that a turn calls stores any."""
    return query.lstrip().startswith("select ")


@functools.cache
def _numbered(query: str) -> tuple[bytes, list[str], list[PyFormat]]:
    """Turns psycopg's placeholders into the server's. Also returns the name, if any, and the format of each."""
    names: list[str] = []
    formats: list[PyFormat] = []

    def number(found: re.Match[str]) -> str:
        name = found[1] or ""
        if name and name in names:
            return f"${names.index(name) + 1}"
        names.append(name)
        formats.append(PyFormat(found[2]))
        return f"${len(names)}"

    return _PLACEHOLDER.sub(number, query).encode(), names, formats
