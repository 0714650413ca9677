"""Taking ready runs in PostgreSQL, while other nodes take from the same lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows, first_column, lock_number
from rota_supervisor.store.postgres.session import Lock
from rota_supervisor.store.run_records import BATCH_BYTES, Claim, Taken, Wanted

# While any transaction holds an old snapshot, the entries of runs that have been taken stay at the index's head.
_READY = "state = 'ready' and job = wanted.name and (-priority, line) >= (wanted.rank, wanted.from_line)"
# A payload comes only with a run that fits the batch. The first row that is not locked says what is left.
_TAKE = f"""
    select wanted.number, room, taken.*
    from json_to_recordset(%s::json) as wanted(
        number integer, name text, most integer, lowest bigint, rank integer, from_line bigint, concurrency bigint,
        lock_number integer),
    lateral (
        select case when concurrency is null then most
                    when pg_try_advisory_xact_lock(%s::int, lock_number)
                    then concurrency - (select count(*) from runs where state = 'running' and job = wanted.name)
                    else 0 end as room offset 0) limited,
    lateral (
        with locked as (
            select {columns.NEW_CLAIM},
                   case when sum(length(payload)) over (rows unbounded preceding) - length(payload) <= {BATCH_BYTES}
                        then payload end
            from (select * from runs where {_READY} and -priority <= -wanted.lowest
                  order by -priority, line limit greatest(0, least(most, room)) for update skip locked) runs)
        select * from locked
        union all
        (select {columns.NEW_CLAIM}, null from runs where {_READY} and id not in (select id from locked)
         order by -priority, line limit 1)) taken
"""
# Only a statement that begins after the lock was taken is sure to count what the lock's last holder started.
_TRY_LOCKS = "select number from unnest(%s::int[]) number where pg_try_advisory_xact_lock(%s::int, number)"


def take_runs(db: Pipeline, wanted: Sequence[Wanted]) -> Later[list[Taken]]:
    lock_class = db.session.lock_class(Lock.CONCURRENCY)
    given = [
        {"number": number, "name": one.job, "most": one.limit, "lowest": one.min_priority}
        | {"rank": one.start[0], "from_line": one.start[1]}
        | {"concurrency": one.concurrency, "lock_number": lock_number(one.job)}
        for number, one in enumerate(wanted)
    ]
    limited = [lock_number(one.job) for one in wanted if one.concurrency is not None]
    locks = db.send(_TRY_LOCKS, [arrays.literal(limited), lock_class]) if limited else Later.of(Rows())

    def sort_out(found: Rows) -> list[Taken]:
        locked = set(first_column(locks.get()))
        rows: list[Rows] = [[] for _ in wanted]
        rooms = [0] * len(wanted)
        for row in found:
            rows[row[0]].append(row[2:])
            rooms[row[0]] = row[1]
        return [
            _taken(one, room, own)
            if one.concurrency is None or lock_number(one.job) in locked
            else Taken([], None, is_contended=True)
            for one, room, own in zip(wanted, rooms, rows, strict=True)
        ]

    return db.send(_TAKE, [msgspec.json.encode(given).decode(), lock_class]).then(sort_out)


def _taken(wanted: Wanted, room: int, rows: list[Any]) -> Taken:
    claims = [Claim(*row) for row in rows if row[-1] is not None]
    if wanted.only is not None:
        return Taken([claim for claim in claims if claim.id == wanted.only], None)
    if len(rows) == len(claims):
        return Taken(claims, None)
    rest = Claim(*rows[len(claims)])
    was_wanted = (
        len(rows) == len(claims) + 1 <= min(wanted.limit, room) and rest.priority >= wanted.min_priority
    )
    if was_wanted and sum(claim.payload_size for claim in claims) <= BATCH_BYTES:
        return Taken(claims, None)  # it was skipped because another node is taking it
    return Taken(claims, (-rest.priority, rest.line), wanted.concurrency is not None and len(claims) >= room)
