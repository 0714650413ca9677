"""Storing new runs in PostgreSQL: those of many submits in one statement, with their counts and receipts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from rota_protocol.messages import requests
from rota_supervisor.store import columns
from rota_supervisor.store.interface import Receipt
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres import arrays, counts, receipts
from rota_supervisor.store.postgres.pipeline import Pipeline, Rows
from rota_supervisor.store.run_records import KEY_GATE_PREFIX, NewRuns, WaitReason
from rota_supervisor.store.summary import Summary

# The index of some `NewRuns` in their batch, and a slice of their runs.
_Part = tuple[int, slice]

_NAMES = (*columns.SHARED_BY_NEW_RUNS, "state", "waits_for")
_SHARED = ", ".join(columns.SHARED_BY_NEW_RUNS)
_DEFINITION = ", ".join(f"{name} {arrays.sql_types(NewRuns)[name]}" for name in _NAMES)
# `requests.Submitted` in msgpack, up to the length of its ids. Each id then takes the 64-bit form.
_ANSWER_START = (b"\x82\xa7existed\xc2\xa3ids\xdd").hex()
_ANSWER = f"'\\x{_ANSWER_START}'::bytea || int4send(cardinality(ids)) || encoded_ids"
_SAVE_RECEIPTS = receipts.insert(
    f"select %(now)s, channel, seq, {_ANSWER} from submits where channel is not null"
)
_COUNT = counts.add_to_counts(
    "(select job, replace(state, 'at gate', 'blocked'), count(*), 0 from given group by 1, 2) added"
)
# Each submit names the slice of the two arrays that holds its runs.
_INSERT = f"""
    with given as (
        select nextval('run_ids') as id, (select nextval('lines')) + first + place as line, number, channel, seq,
               {_SHARED}, key, payload, waits_for,
               case when submit.state <> 'ready' or key is null then submit.state
                    when exists (select from runs timer where timer.state = 'scheduled' and timer.key = own.key
                                 and timer.due <= %(now)s offset 0) then 'scheduled'
                    else 'at gate' end as state
        from json_to_recordset(%(submits)s::json)
             as submit({_DEFINITION}, number integer, first integer, last integer, channel bytea, seq bigint),
             unnest((%(keys)b::text[])[first:last], (%(payloads)b::bytea[])[first:last])
             with ordinality as own(key, payload, place)),
    stored as (
        insert into runs(id, line, created, {_SHARED}, key, payload, state, waits_for, gate)
        select id, line, %(now)s, {_SHARED}, key, payload, replace(state, 'at gate', 'blocked'),
               case when state = 'at gate' then '{WaitReason.GATE}' else waits_for end,
               case when state = 'at gate' then '{KEY_GATE_PREFIX}' || key end
        from given),
    counted as ({_COUNT}),
    submits as (
        select number, channel, seq, array_agg(id) as ids,
               string_agg('\\xcf'::bytea || int8send(id), '') as encoded_ids,
               min(line) filter (where state = 'ready') as first_ready, bool_or(state = 'scheduled') as has_timers
        from given group by number, channel, seq),
    receipted as ({_SAVE_RECEIPTS})
    select number, ids, first_ready, has_timers from submits
"""


def insert_runs(
    db: Pipeline, summary: Summary, batch: Sequence[NewRuns], now: float
) -> Later[list[Sequence[int]]]:
    ids: list[list[int]] = [[] for _ in batch]

    def note(rows: Rows) -> None:
        for number, own, first_ready, has_timers in rows:
            runs = batch[number]
            ids[number] += own
            if first_ready is not None:
                summary.ready(runs.job, runs.priority, first_ready)
            if has_timers:
                summary.scheduled(runs.due)

    last: Later[Rows] = Later.of([])
    for parts in _statements(batch):
        last = db.send(_INSERT, _values(batch, parts) | {"now": now}, note)
    # These have no ids to wait for, or more than one statement holds.
    apart = {
        number: runs.request
        for number, runs in enumerate(batch)
        if runs.request and not 0 < len(runs.payloads) <= arrays.ROWS_PER_STATEMENT
    }
    if apart:
        last.get()
        answers = {
            channel: Receipt(seq, requests.encode(requests.Submitted(ids[number])))
            for number, (channel, seq) in apart.items()
        }
        receipts.save(db, answers, now)
    return last.then(lambda _: list(ids))


def _values(batch: Sequence[NewRuns], parts: list[_Part]) -> dict[str, object]:
    submits = []
    keys = list[str | None]()
    payloads = list[bytes]()
    for number, part in parts:
        runs = batch[number]
        submit = {name: getattr(runs, name) for name in _NAMES} | {
            "number": number,
            "first": len(payloads) + 1,
        }
        keys += runs.keys[part]
        payloads += runs.payloads[part]
        if runs.request and len(runs.payloads) <= arrays.ROWS_PER_STATEMENT:
            submit |= {"channel": f"\\x{runs.request[0].hex()}", "seq": runs.request[1]}
        submits.append(submit | {"last": len(payloads)})
    return {
        "submits": msgspec.json.encode(submits).decode(),
        "keys": arrays.of_text(keys if any(keys) else ()),
        "payloads": arrays.of_bytes(payloads),
    }


def _statements(batch: Sequence[NewRuns]) -> Iterator[list[_Part]]:
    parts: list[_Part] = []
    rows = 0
    for number, runs in enumerate(batch):
        for part in arrays.parts(len(runs.payloads)):
            size = min(part.stop, len(runs.payloads)) - part.start
            if rows + size > arrays.ROWS_PER_STATEMENT:
                yield parts
                parts = []
                rows = 0
            parts.append((number, part))
            rows += size
    if parts:
        yield parts
