"""Reports in PostgreSQL: its spelling of the shared queries, and writing what charts are made of.

Each node writes only rows of its own, so none waits for another.
"""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Callable, Sequence

from rota_supervisor.store import reports
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays, counts
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.report_records import PERIOD_SUMS, PeriodRow, UptimeRow, WorkerRow, adding
from rota_supervisor.store.reports import Reports, Rows

_ADD_PERIODS = f"""
    insert into periods select *, %s::bigint from {arrays.unnest(PeriodRow)}
    {adding("periods", "series, step, start, writer", PERIOD_SUMS, "lateness_max_s", "greatest")}
"""
_SAVE_UPTIME = f"""
    insert into uptimes select * from {arrays.unnest(UptimeRow)} on conflict (name) do update set until = excluded.until
"""
_SAVE_WORKERS = f"""
    insert into workers select * from {arrays.unnest(WorkerRow)} on conflict (id) do update set seen = excluded.seen
"""
_DELETE = "delete from {0} where ctid = any (array (select ctid from {0} {1} for update skip locked))"
_FORGET_UPTIMES = _DELETE.format("uptimes", "where until < %s::float8")
_FORGET_CAUSES = _DELETE.format("causes", "where failed = 0 and retrying = 0 and latest < %s::float8")
_FORGET_WORKERS = _DELETE.format(
    "workers",
    f"where seen <= (select seen from workers order by seen desc offset {reports.WORKERS_KEPT} limit 1)",
)
_OLD_PERIODS = f"""where forget_at > '-infinity' and forget_at < %s::float8
                   order by forget_at limit {reports.FORGOTTEN_AT_ONCE}"""
_FORGET_PERIODS = f"""
    with forgotten as ({_DELETE.format("periods", _OLD_PERIODS)} returning 1) select count(*) from forgotten
"""
_BACKFILL = """
    select (select before_id from backfill where before_id > 0 for update skip locked), before_id from backfill
"""


class PostgresReports(Reports):
    _sign = -1

    def __init__(self, db: Pipeline, write_counts: Callable[[], None], node: str) -> None:
        self._db = db
        self._write_counts = write_counts
        self._writer = zlib.crc32(node.encode())

    def _send(self, query: str, **values: object) -> Later[Rows]:
        self._write_counts()
        lists = {name: arrays.of_text(one) for name, one in values.items() if isinstance(one, list)}
        return self._db.send(_spelled(query), values | lists)

    def _merged(self, selects: Sequence[str], order: str, limit: str) -> str:
        first = f"order by {order} limit {limit}"
        return f"{' union all '.join(f'({select} {first})' for select in selects)} {first}"

    def record(self, periods: Sequence[PeriodRow], uptime: UptimeRow, workers: Sequence[WorkerRow]) -> None:
        for part in arrays.parts(len(periods)):
            self._db.send(_ADD_PERIODS, [self._writer, *arrays.of_records(periods[part])])
        self._db.send(_SAVE_UPTIME, arrays.of_records([uptime]))
        if workers:
            self._db.send(_SAVE_WORKERS, arrays.of_records(workers))

    def forget(self, now: float) -> Later[bool]:
        self._db.send(_FORGET_UPTIMES, [now - reports.UPTIMES_KEPT_S])
        self._db.send(counts.FOLD_CAUSES, [self._db.session.lock_class(Lock.UPKEEP)])
        self._db.send(_FORGET_CAUSES, [now - reports.CAUSES_KEPT_S])
        self._db.send(_FORGET_WORKERS)
        return self._db.send(_FORGET_PERIODS, [now]).then(
            lambda rows: rows[0][0] == reports.FORGOTTEN_AT_ONCE
        )

    def backfill(self) -> Later[int | None]:
        return self._db.send(_BACKFILL).then(lambda rows: rows[0][1] and rows[0][0])


@functools.cache
def _spelled(query: str) -> str:
    query = re.sub(r"{by:\w+}", "", query)
    query = re.sub(r"{in:(\w+)}", r"= any (%(\1)b::text[])", query)
    query = re.sub(r"(?<!:):(\w+)", r"%(\1)s", query)
    return query.format(place="-id", rising="desc", falling="asc")
