"""One step of a scan in SQLite."""

from __future__ import annotations

import contextlib
import sqlite3
from typing import Any

import msgspec

from rota_protocol.messages.model import FINAL, State
from rota_supervisor.store import columns, scans
from rota_supervisor.store.scans import Scan, Scanned
from rota_supervisor.store.sqlite.statements import json_list

_IN_RANGE = "id > :after and id < :before"
_ALL = f"select id from runs where {_IN_RANGE}"
_OF_KEY = f"select id from runs indexed by runs_by_key where key = :key and {_IN_RANGE}"
_OF_PAIR = f"select id from runs indexed by runs_by_state where state = :state{{0}} and job = :job{{0}} and {_IN_RANGE}"
_OF_NAME = f"select id from runs indexed by runs_by_name where unique_name = :unique and {_IN_RANGE}"
_OF_SHARED = f"""select id from runs indexed by runs_by_{{0}}
                 where {{0}} = :{{0}} and {columns.IS_OPEN} = {{1}} and {_IN_RANGE}"""
_IN_TIME = f"""select id from runs indexed by runs_ended
               where ended >= :since and ended <= :until and {columns.HISTORY_KIND} = """
_IN_STATES = "state in (select value from json_each(:states))"
_PAIRS = f"""select job, state from counts where runs > 0 and {_IN_STATES} and (:job is null or job = :job)
             limit {scans.MOST_MERGED + 1}"""
_MATCHES = f"""
    {_IN_STATES} and (:job is null or job = :job) and coalesce(ended, due) between :since and :until
    and (:parent is null or parent = :parent) and (not :in_back_off or {columns.IN_BACK_OFF})
    and (:key is null or key = :key) and (:cause is null or cause = :cause)
    and (not :reads_errors or length(error) > 0)
"""
_STEP = f"""
    select id, job, iif({_MATCHES}, coalesce(length(error), 0), null), iif(:reads_errors and {_MATCHES}, error, null)
    from runs where id in ({{ids}} order by id {{order}} limit :limit) order by id {{order}}
"""


def step(db: sqlite3.Connection, scan: Scan) -> Scanned:
    given = msgspec.structs.asdict(scan) | {"states": json_list(scan.states)}
    if scan.unique is not None:
        ids = _OF_NAME
    elif scan.key is not None:
        ids = _OF_KEY
    elif column := scan.shared_column:
        ids = " union all ".join(_OF_SHARED.format(column, is_open) for is_open in scan.openness)
    else:
        ids = _of_times_and_states(db, scan, given)
    if not ids:
        return Scanned([], None, 0)
    query = _STEP.format(ids=ids, order="desc" if scan.newest_first else "asc")
    with contextlib.closing(db.execute(query, given)) as rows:
        return scans.gather(rows, scan.limit)


def _of_times_and_states(db: sqlite3.Connection, scan: Scan, given: dict[str, Any]) -> str:
    """Adds the parameters that its query needs to `given`. The query is empty if no run can match."""
    parts, states = [], scan.states
    if in_time := " union all ".join(f"{_IN_TIME}{kind}" for kind in scan.kinds_in_time):
        (count,) = db.execute(f"select count(*) from ({in_time} limit {scan.most_in_time})", given).fetchone()
        if count < scan.most_in_time:
            parts = [f"select id from ({in_time} limit -1) where {_IN_RANGE}"]
            states = [state for state in states if state not in FINAL]
    if scan.job is None and len(states) == len(State):
        return _ALL
    with_runs = db.execute(_PAIRS, given | {"states": json_list(states)}).fetchall()
    if len(with_runs) > scans.MOST_MERGED:
        return _ALL
    given |= scans.numbered(with_runs)
    return " union all ".join([*parts, *map(_OF_PAIR.format, range(len(with_runs)))])
