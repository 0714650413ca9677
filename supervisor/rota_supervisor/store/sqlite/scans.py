"""One step of a scan in SQLite."""

from __future__ import annotations

import contextlib
import sqlite3

import msgspec

from rota_protocol.messages.model import State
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
_IN_STATES = "state in (select value from json_each(:states))"
_JOBS = f"select distinct job from counts where runs > 0 and {_IN_STATES} limit {scans.MOST_MERGED + 1}"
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
    ids = _ALL
    if scan.unique is not None:
        ids = _OF_NAME
    elif scan.key is not None:
        ids = _OF_KEY
    elif column := scan.shared_column:
        ids = " union all ".join(_OF_SHARED.format(column, is_open) for is_open in scan.openness)
    elif scan.job is not None or len(scan.states) < len(State):
        jobs = [job for (job,) in db.execute(_JOBS, given)] if scan.job is None else [scan.job]
        if not jobs:
            return Scanned([], None, 0)
        if pairs := scans.merged(jobs, scan.states):
            ids = " union all ".join(map(_OF_PAIR.format, range(len(jobs) * len(scan.states))))
            given |= pairs
    query = _STEP.format(ids=ids, order="desc" if scan.newest_first else "asc")
    with contextlib.closing(db.execute(query, given)) as rows:
        return scans.gather(rows, scan.limit)
