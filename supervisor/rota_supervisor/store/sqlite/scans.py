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
_OF_PARENT = " union all ".join(
    f"select id from runs indexed by runs_by_parent where parent = :parent and {columns.IS_OPEN} = {is_open} "
    f"and {_IN_RANGE}"
    for is_open in (0, 1)
)
_IN_STATES = "state in (select value from json_each(:states))"
_JOBS = f"select distinct job from counts where runs > 0 and {_IN_STATES} limit {scans.MOST_MERGED + 1}"
_MATCHES = f"""
    {_IN_STATES} and (:job is null or job = :job) and coalesce(ended, due) between :since and :until
    and (:parent is null or parent = :parent) and attempts >= :least_attempts
    and (not :reads_errors or length(error) > 0)
"""
_STEP = f"""
    select id, job, iif({_MATCHES}, coalesce(length(error), 0), null), iif(:reads_errors and {_MATCHES}, error, null)
    from runs where id in ({{ids}} order by id {{order}} limit :limit) order by id {{order}}
"""


def step(db: sqlite3.Connection, scan: Scan) -> Scanned:
    given = msgspec.structs.asdict(scan) | {"states": json_list(scan.states)}
    ids = _ALL if scan.key is None else _OF_KEY
    if scan.key is None and scan.parent is not None:
        ids = _OF_PARENT
    elif scan.key is None and (scan.job is not None or len(scan.states) < len(State)):
        jobs = [job for (job,) in db.execute(_JOBS, given)] if scan.job is None else [scan.job]
        if not jobs:
            return Scanned([], None, 0)
        if pairs := scans.merged(jobs, scan.states):
            ids = " union all ".join(map(_OF_PAIR.format, range(len(jobs) * len(scan.states))))
            given |= pairs
    query = _STEP.format(ids=ids, order="desc" if scan.newest_first else "asc")
    with contextlib.closing(db.execute(query, given)) as rows:
        return scans.gather(rows, scan.limit)
