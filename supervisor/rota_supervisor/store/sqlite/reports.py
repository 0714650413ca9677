"""Reports in SQLite: its spelling of the shared queries, and writing what charts are made of."""

from __future__ import annotations

import functools
import re
import sqlite3
from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import astuple

from rota_supervisor.store import reports
from rota_supervisor.store.later import Later
from rota_supervisor.store.report_records import PERIOD_SUMS, PeriodRow, UptimeRow, WorkerRow, adding
from rota_supervisor.store.reports import Reports, Rows

_ADD_PERIODS = f"""
    insert into periods values ({", ".join("?" * len(PeriodRow.__struct_fields__))})
    {adding("periods", "series, step, start", PERIOD_SUMS, "lateness_max_s", "max")}
"""
_FORGET_PERIODS = f"""
    delete from periods where (series, step, start) in (
        select series, step, start from periods where forget_at < ? limit {reports.FORGOTTEN_AT_ONCE})
"""
_FORGET_WORKERS = f"""
    delete from workers where id in (select id from workers order by seen desc limit -1 offset {reports.WORKERS_KEPT})
"""


class SqliteReports(Reports):
    _sign = 1

    def __init__(self, db: sqlite3.Connection, write_counts: Callable[[], None]) -> None:
        self._db = db
        self._write_counts = write_counts

    def _send(self, query: str, **values: object) -> Later[Rows]:
        self._write_counts()
        lists = {
            name: msgspec.json.encode(one).decode() for name, one in values.items() if isinstance(one, list)
        }
        return Later.of(self._db.execute(_spelled(query), values | lists).fetchall())

    def _merged(self, selects: Sequence[str], order: str, limit: str) -> str:
        return f"{' union all '.join(selects)} order by {order} limit {limit}"

    def record(self, periods: Sequence[PeriodRow], uptime: UptimeRow, workers: Sequence[WorkerRow]) -> None:
        self._db.executemany(_ADD_PERIODS, map(astuple, periods))
        self._db.execute("replace into uptimes values (?, ?, ?)", astuple(uptime))
        self._db.executemany("replace into workers values (?, ?, ?, ?, ?)", map(astuple, workers))

    def forget(self, now: float) -> Later[bool]:
        self._db.execute("delete from uptimes where until < ?", (now - reports.UPTIMES_KEPT_S,))
        self._db.execute(
            "delete from causes where failed = 0 and retrying = 0 and latest < ?",
            (now - reports.CAUSES_KEPT_S,),
        )
        self._db.execute(_FORGET_WORKERS)
        return Later.of(self._db.execute(_FORGET_PERIODS, (now,)).rowcount == reports.FORGOTTEN_AT_ONCE)

    def backfill(self) -> Later[int | None]:
        return Later.of(self._db.execute("select before_id from backfill").fetchone()[0])


@functools.cache
def _spelled(query: str) -> str:
    query = re.sub(r"{by:(\w+)}", r"indexed by \1", query)
    query = re.sub(r"{in:(\w+)}", r"in (select value from json_each(:\1))", query)
    return query.format(place="id", rising="asc", falling="desc")
