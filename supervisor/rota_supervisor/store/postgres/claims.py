"""Taking ready runs in PostgreSQL, while other nodes take from the same lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from rota_supervisor.store import columns
from rota_supervisor.store.postgres.session import Lock, Session
from rota_supervisor.store.run_records import BATCH_BYTES, Claim, Taken, Wanted

# While any transaction holds an old snapshot, the entries of runs that have been taken stay at the index's head.
_READY = "state = 'ready' and job = wanted.name and (-priority, line) >= (wanted.rank, wanted.from_line)"
# A payload comes only with a run that fits the batch. The first row that is not locked says what is left.
_TAKE = f"""
    select wanted.number, taken.*
    from json_to_recordset(%s::json)
         as wanted(number integer, name text, most integer, lowest bigint, rank integer, from_line bigint), lateral (
        with locked as (
            select *, sum(length(payload)) over (rows unbounded preceding) - length(payload) as before
            from (select * from runs where {_READY} and -priority <= -wanted.lowest
                  order by -priority, line limit wanted.most for update skip locked) runs)
        select {columns.NEW_CLAIM}, case when before <= {BATCH_BYTES} then payload end from locked
        union all
        (select {columns.NEW_CLAIM}, null from runs where {_READY} and id not in (select id from locked)
         order by -priority, line limit 1)) taken
"""
_RUNNING = """
    select (select count(*) from runs where state = 'running' and job = given.job) from unnest(%s::text[]) given(job)
"""


def take_runs(db: Session, wanted: Sequence[Wanted]) -> list[Taken]:
    rooms = _rooms(db, wanted)
    given = [
        {"number": number, "name": one.job, "most": max(0, min(one.limit, room)), "lowest": one.min_priority}
        | {"rank": one.start[0], "from_line": one.start[1]}
        for number, (one, room) in enumerate(zip(wanted, rooms, strict=True))
        if room is not None
    ]
    rows: defaultdict[int, list[Any]] = defaultdict(list)
    for row in db.rows(_TAKE, [msgspec.json.encode(given).decode()]) if given else ():
        rows[row[0]].append(row[1:])
    return [
        Taken([], None, is_contended=True) if room is None else _taken(one, room, rows[number])
        for number, (one, room) in enumerate(zip(wanted, rooms, strict=True))
    ]


def _rooms(db: Session, wanted: Sequence[Wanted]) -> list[int | None]:
    """How many more runs of each job may start. None while another node is counting them."""
    running: dict[str, int] = {}
    if limited := [one.job for one in wanted if one.concurrency is not None]:
        is_free = db.try_lock(Lock.CONCURRENCY, limited)
        if locked := [job for job, is_ours in zip(limited, is_free, strict=True) if is_ours]:
            running = dict(zip(locked, db.column(_RUNNING, [locked]), strict=True))
    return [
        one.limit
        if one.concurrency is None
        else one.concurrency - running[one.job]
        if one.job in running
        else None
        for one in wanted
    ]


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
