"""The counts of runs. Each server process writes only its own rows, so none waits for another."""

from __future__ import annotations

from rota_supervisor.store.report_records import adding_to_cause

_ADD_TO_CAUSE = adding_to_cause("cause, writer", "least", "greatest")


def add_to_counts(changes: str) -> str:
    """`changes` is a source of rows: job, state, runs and bytes, with no job and state twice."""
    return f"""
        insert into counts select pg_backend_pid(), * from {changes}
        on conflict (job, state, writer)
        do update set runs = counts.runs + excluded.runs, bytes = counts.bytes + excluded.bytes"""


def add_to_causes(changes: str) -> str:
    """`changes` is a source of `CauseCount` rows, with no cause twice."""
    return f"insert into causes select *, pg_backend_pid() from {changes} {_ADD_TO_CAUSE}"


def _left_over(table: str) -> str:
    return f"""
        delete from {table} where ctid = any (array (
            select ctid from {table} where writer <> 0 and writer not in (select pid from pg_stat_get_activity(null))
              and (select pg_try_advisory_xact_lock(%s::int, 0))
            limit 50000 for update skip locked))
        returning *"""


# For the rows of `let_in`, which have gone from blocked to ready.
LET_IN = add_to_counts("""(
    select job, state, sum(change), 0 from let_in, (values ('blocked', -1), ('ready', 1)) as moves(state, change)
    group by job, state) changed""")
# Gathers under writer 0 the rows of submits in SQL, and of server processes that have ended.
FOLD = f"""
    with left_over as ({_left_over("counts")})
    insert into counts select 0, job, state, sum(runs), sum(bytes) from left_over group by job, state
    on conflict (job, state, writer)
    do update set runs = counts.runs + excluded.runs, bytes = counts.bytes + excluded.bytes
"""
FOLD_CAUSES = f"""
    with left_over as ({_left_over("causes")})
    insert into causes select cause, min(job), sum(failed), sum(retrying), max(latest), min(earliest), 0
    from left_over group by cause
    {_ADD_TO_CAUSE}
"""
