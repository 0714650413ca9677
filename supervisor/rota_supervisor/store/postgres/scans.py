"""One step of a scan in PostgreSQL. It is one statement, so a run that changes its state meanwhile is seen once."""

from __future__ import annotations

from typing import Any

import msgspec

from rota_protocol.messages.model import FINAL, State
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
    (select -id as place, {_COLUMNS} from {{source}}
     and -id < -%(after)s::bigint and -id > -%(before)s::bigint
     order by -id {{order}} limit %(limit)s::int)
"""
_OF_KEY = "runs where key = %(key)s and key <> ''"
_OF_PAIR = "runs where state = %(state{0})s and job = %(job{0})s"
_OF_NAME = "runs where unique_name = %(unique)s and unique_name <> ''"
_OF_SHARED = f"runs where {{0}} = %({{0}})s::bigint and {columns.IS_OPEN} = {{1}}"
_IN_TIME = f"""(
    select {_COLUMNS} from runs
    where ended >= %(since)s::float8 and ended <= %(until)s::float8 and {columns.HISTORY_KIND} = {{0}}
    order by ended)"""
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
    sources: list[str] | None
    if scan.unique is not None:
        sources = [_OF_NAME]
    elif scan.key is not None:
        sources = [_OF_KEY]
    elif column := scan.shared_column:
        sources = [_OF_SHARED.format(column, is_open) for is_open in scan.openness]
    elif (sources := _of_times_and_states(db, scan, given)) == []:
        return Scanned([], None, 0)
    order = "asc" if scan.newest_first == bool(sources) else "desc"
    runs = " union all ".join(_BY_INDEX.format(source=source, order=order) for source in sources or ())
    query = _STEP.format(runs=runs or _ALL.format(order=order), order=order)
    return scans.gather(db.rows(query, given), scan.limit)


def _of_times_and_states(db: Pipeline, scan: Scan, given: dict[str, Any]) -> list[str] | None:
    """None if the whole table is to be walked. Adds the parameters that the sources need to `given`."""
    sources, states = [], scan.states
    in_time = " union all ".join(_IN_TIME.format(kind) for kind in scan.kinds_in_time)
    how_many = f"select count(*) from (select from ({in_time}) ended limit {scan.most_in_time}) some_ended"
    if in_time and db.value(how_many, given) < scan.most_in_time:
        sources = [f"({in_time} offset 0) ended where true"]
        states = [state for state in states if state not in FINAL]
    if scan.job is None and len(states) == len(State):
        return None
    jobs = [] if scan.job is None else [scan.job]
    if states and scan.job is None:
        jobs = db.column(_JOBS, {"states": [state.value for state in states]})
    # A run may change its state before the step, so each job is looked up in every state.
    pairs = [(job, state.value) for job in jobs for state in states]
    if len(pairs) > scans.MOST_MERGED:
        return None
    given |= scans.numbered(pairs)
    return [*sources, *map(_OF_PAIR.format, range(len(pairs)))]
