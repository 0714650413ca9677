"""One step of a scan in PostgreSQL. It is one statement, so a run that changes its state meanwhile is seen once."""

from __future__ import annotations

import msgspec

from rota_protocol.messages.model import State
from rota_supervisor.store import columns, scans
from rota_supervisor.store.postgres.pipeline import Pipeline
from rota_supervisor.store.scans import Scan, Scanned

_COLUMNS = "id, job, state, ended, due, attempts, resumes, parent, key, cause, error"
_ALL = f"""
    select id as place, {_COLUMNS} from runs where id > %(after)s::bigint and id < %(before)s::bigint
    order by id {{order}} limit %(limit)s::int
"""
# The indexes on keys and on states hold the ids negated.
_BY_INDEX = f"""
    (select -id as place, {_COLUMNS} from runs
     where {{which}} and -id < -%(after)s::bigint and -id > -%(before)s::bigint
     order by -id {{order}} limit %(limit)s::int)
"""
_OF_KEY = "key = %(key)s and key <> ''"
_OF_PAIR = "state = %(state{0})s and job = %(job{0})s"
_OF_NAME = "unique_name = %(unique)s and unique_name <> ''"
_OF_SHARED = f"{{0}} = %({{0}})s::bigint and {columns.IS_OPEN} = {{1}}"
_IN_STATES = "state = any (%(states)s::text[])"
_JOBS = f"select job from counts where {_IN_STATES} group by job having sum(runs) > 0 limit {scans.MOST_MERGED + 1}"
_STEP = f"""
    select id, job, size,
           case when %(reads_errors)s and sum(size) over so_far - size < {scans.ERROR_BYTES} then error end
    from (select place, id, job, error,
                 case when {_IN_STATES} and coalesce(job = %(job)s, true)
                           and (not %(in_back_off)s or {columns.IN_BACK_OFF})
                           and coalesce(ended, due) between %(since)s::float8 and %(until)s::float8
                           and (%(parent)s::bigint is null or parent = %(parent)s::bigint)
                           and (%(key)s::text is null or key = %(key)s)
                           and (%(cause)s::bigint is null or cause = %(cause)s::bigint)
                           and (not %(reads_errors)s or error is not null)
                      then coalesce(length(error), 0) end as size
          from ({{runs}}) merged order by place {{order}} limit %(limit)s::int) looked_at
    window so_far as (order by place {{order}} rows unbounded preceding)
    order by place {{order}}
"""


def step(db: Pipeline, scan: Scan) -> Scanned:
    given = msgspec.structs.asdict(scan) | {"states": [state.value for state in scan.states]}
    parts = []
    if scan.unique is not None:
        parts = [_OF_NAME]
    elif scan.key is not None:
        parts = [_OF_KEY]
    elif column := scan.shared_column:
        parts = [_OF_SHARED.format(column, is_open) for is_open in scan.openness]
    elif scan.job is not None or len(scan.states) < len(State):
        jobs = db.column(_JOBS, given) if scan.job is None else [scan.job]
        if not jobs:
            return Scanned([], None, 0)
        if pairs := scans.merged(jobs, scan.states):
            parts = [_OF_PAIR.format(number) for number in range(len(jobs) * len(scan.states))]
            given |= pairs
    order = "asc" if scan.newest_first == bool(parts) else "desc"
    runs = " union all ".join(_BY_INDEX.format(which=which, order=order) for which in parts)
    query = _STEP.format(runs=runs or _ALL.format(order=order), order=order)
    return scans.gather(db.rows(query, given), scan.limit)
