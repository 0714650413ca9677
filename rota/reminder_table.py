"""A ready-made `get_next` and `bump` for a table that has a column saying when to remind next.

Each call is one transaction on a connection of its own, so there is none to go stale between polls, and no lock
is held while a reminder is sent.
"""

from __future__ import annotations

import contextlib
import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rota_protocol.errors import Refused
from rota_protocol.system.home import PathLike
from rota_protocol.values import times
from rota_protocol.values.times import Duration

if TYPE_CHECKING:
    import psycopg
    from psycopg import sql

Row = dict[str, Any]

_TIMEOUT_S = 30
# A column of whole seconds rounds a claim up by as much as this.
_ROUNDING_S = 1.0


class ReminderTable:
    """`database` is a SQLite file or a postgresql:// URL. `where` is SQL, so never build it from users' text.

    A row is due once its `due` column has passed, and never while that is null. `bump` moves it `every` ahead or,
    without `every`, makes it null.
    """

    def __init__(
        self,
        database: PathLike,
        table: str,
        *,
        due: str = "remind_at",
        id: str = "id",
        where: str = "true",
        every: Duration | None = None,
    ) -> None:
        location = os.fspath(database)
        self._names = _Names(table, due, id, where)
        self._every_s = None if every is None else times.seconds(every, "every")
        if self._every_s == 0:
            raise Refused("every must be more than zero; leave it out to remind once")
        is_postgres = location.startswith(("postgresql://", "postgres://"))
        if "://" in location and not is_postgres:
            raise Refused("database must be the path of a SQLite file, or a postgresql:// URL")
        self._rows = _Postgres(location, self._names) if is_postgres else _Sqlite(location, self._names)
        self._retry_s = 0.0

    def get_next(self, retry: timedelta) -> Row | None:
        """Claims the most overdue row, and returns it as it was."""
        self._retry_s = retry.total_seconds()
        return self._rows.claim(self._retry_s)

    def bump(self, item: Any) -> None:
        """Takes the row, or what `deserialize` made of it. A time that was put off or cleared meanwhile stays."""
        row_id = item[self._names.id] if isinstance(item, Mapping) else getattr(item, self._names.id)
        self._rows.move(row_id, self._every_s, if_within_s=self._retry_s + _ROUNDING_S)


class _Names(NamedTuple):
    table: str
    due: str
    id: str
    where: str

    def check_claim(self, rows: int) -> None:
        if rows != 1:
            raise Refused(f"{self.table}.{self.id} must name one row, but it matched {rows}")


class _Postgres:
    def __init__(self, url: str, names: _Names) -> None:
        self._url = url
        self._names = names

    def claim(self, retry_s: float) -> Row | None:
        select = """select * from {table} where {due} <= now() and ({where}
                    ) order by {due} limit 1 for no key update skip locked"""
        update = (
            "update {table} set {due} = now() + {ahead} where {id} = {row} returning {due} > now() as moved"
        )
        with self._connect() as db:
            if row := db.execute(self._statement(select)).fetchone():
                claim = self._statement(update, ahead=timedelta(seconds=retry_s), row=row[self._names.id])
                claimed = db.execute(claim).fetchall()
                self._names.check_claim(len(claimed))
                if not claimed[0]["moved"]:
                    raise Refused(f"{self._names.due} is too coarse to move by retry; make it a timestamptz")
            return row

    def move(self, row_id: Any, ahead_s: float | None, if_within_s: float) -> None:
        update = "update {table} set {due} = now() + {ahead}::interval where {id} = {row} and {due} <= now() + {near}"
        ahead = None if ahead_s is None else timedelta(seconds=ahead_s)
        with self._connect() as db:
            db.execute(self._statement(update, ahead=ahead, row=row_id, near=timedelta(seconds=if_within_s)))

    def _connect(self) -> psycopg.Connection[Row]:
        import psycopg
        from psycopg.conninfo import make_conninfo
        from psycopg.rows import dict_row

        from rota_protocol.system.database_url import connection_defaults

        defaults = connection_defaults(self._url, connect_timeout=str(_TIMEOUT_S))
        return psycopg.connect(make_conninfo(self._url, **defaults), row_factory=dict_row)

    def _statement(self, template: str, **values: Any) -> sql.Composed:
        """The values go in as literals: with parameters, a % in `where` would be read as one."""
        from psycopg import sql

        names = self._names
        return sql.SQL(template).format(
            table=sql.Identifier(*names.table.split(".")),
            due=sql.Identifier(names.due),
            id=sql.Identifier(names.id),
            where=sql.SQL(names.where),
            **values,
        )


class _Sqlite:
    """SQLite has no type for times, so each is written back in the form that it had."""

    def __init__(self, path: str, names: _Names) -> None:
        self._path = path
        self._names = names
        # Backticks, because SQLite reads an unknown name in double quotes as text.
        table, due, row_id = ("`" + name.replace("`", "``") + "`" for name in names[:3])
        epoch = f"""case typeof({due}) when 'text' then (julianday({due}) - 2440587.5) * 86400
                    when 'blob' then null else {due} end"""
        chosen = f"select * from {table} where ({names.where}\n)"
        # Numbers sort before text, and no offset is a day or more, so an index can serve the first bound.
        self._first_due = f"""{chosen} and {due} < date(:now, 'unixepoch', '+2 days') and {epoch} <= :now
                              order by {due} limit 1"""
        self._unreadable = f"{chosen} and {due} not null and coalesce({epoch} > {times.LATEST}, true) limit 1"
        self._if_near = f"select {due} from {table} where {row_id} = ? and {epoch} <= ?"
        self._update = f"update {table} set {due} = ? where {row_id} = ?"

    def claim(self, retry_s: float) -> Row | None:
        names = self._names
        with self._connect() as db:
            db.execute("begin immediate")
            now = time.time()
            if row := db.execute(self._first_due, {"now": now}).fetchone():
                claimed = db.execute(
                    self._update, (_in_format_of(row[names.due], now + retry_s), row[names.id])
                )
                names.check_claim(claimed.rowcount)
                return dict(row)
            db.commit()
            if row := db.execute(self._unreadable).fetchone():
                raise Refused(
                    f"{names.due} of {names.table} {row[names.id]!r} is {row[names.due]!r:.80}, "
                    "which is neither ISO 8601 text nor seconds since 1970"
                )
            return None

    def move(self, row_id: Any, ahead_s: float | None, if_within_s: float) -> None:
        with self._connect() as db:
            db.execute("begin immediate")
            now = time.time()
            if row := db.execute(self._if_near, (row_id, now + if_within_s)).fetchone():
                db.execute(
                    self._update, (None if ahead_s is None else _in_format_of(row[0], now + ahead_s), row_id)
                )

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        uri = Path(self._path).resolve(strict=True).as_uri() + "?mode=rw"
        with contextlib.closing(sqlite3.connect(uri, _TIMEOUT_S, uri=True)) as db, db:
            db.row_factory = sqlite3.Row
            yield db


def _in_format_of(old: str | float, epoch_s: float) -> str | float:
    if not isinstance(old, str):
        return math.ceil(epoch_s) if isinstance(old, int) else epoch_s
    moment = times.moment(epoch_s)
    has_offset = any(sign in old[10:] for sign in "Z+-")
    return (moment if has_offset else moment.replace(tzinfo=None)).isoformat("T" if "T" in old else " ")
