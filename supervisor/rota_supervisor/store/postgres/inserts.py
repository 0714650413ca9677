"""Storing new runs in PostgreSQL: those of many submits in one statement, with their counts and receipts."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import msgspec

from rota_protocol.messages import requests
from rota_protocol.messages.model import State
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
_SAVE_RECEIPTS = receipts.insert(f"""
    select %(now)s, channel, seq, '\\x{_ANSWER_START}'::bytea || int4send(cardinality(ids))
           || (select string_agg('\\xcf'::bytea || int8send(id), '') from unnest(ids) id)
    from submit where channel is not null""")
_COUNT = counts.add_to_counts("(select job, state, count(*), 0 from stored group by job, state) added")
_WHERE_KEYED_RUNS_WAIT = """, lateral (
    select case when state <> 'ready' or key is null then null
                when exists (select from runs timer where timer.state = 'scheduled' and timer.key = own.key
                             and timer.due <= %(now)s offset 0) then 'scheduled'
                else 'blocked' end as keyed_state offset 0) keyed"""
_IS_AT_LIMIT = "state = 'ready' and limit_gate is not null"
_KEYED_COLUMNS = f"""coalesce(keyed_state, case when {_IS_AT_LIMIT} then 'blocked' else state end),
    case when keyed_state = 'blocked' then '{WaitReason.GATE}'
         when keyed_state is null and {_IS_AT_LIMIT} then '{WaitReason.LIMIT}' else waits_for end,
    case when keyed_state = 'blocked' then '{KEY_GATE_PREFIX}' || key
         when keyed_state is null and {_IS_AT_LIMIT} then limit_gate end"""


@functools.cache
def _insert(has_gates: bool) -> str:
    """Each submit names the slice of the arrays that holds its runs."""
    return f"""
        with submit as (
            select *, array (select nextval('run_ids') from generate_series(first, last)) as ids,
                   (select nextval('lines')) + first as first_line
            from json_to_recordset(%(submits)s::json)
                 as submit({_DEFINITION}, number integer, first integer, last integer, channel bytea, seq bigint)),
        stored as (
            insert into runs(id, line, created, {_SHARED}, key, limit_gate, payload, state, waits_for, gate)
            select id, first_line + place - 1, %(now)s, {_SHARED}, key, limit_gate, payload,
                   {_KEYED_COLUMNS if has_gates else "state, waits_for, null"}
            from submit, unnest(ids, (%(keys)b::text[])[first:last], (%(limit_gates)b::text[])[first:last],
                                (%(payloads)b::bytea[])[first:last])
                 with ordinality as own(id, key, limit_gate, payload, place)
                 {_WHERE_KEYED_RUNS_WAIT if has_gates else ""}
            returning job, state),
        counted as ({_COUNT}),
        receipted as ({_SAVE_RECEIPTS})
        select number, ids, first_line,
               {"exists (select from stored where state = 'scheduled')" if has_gates else "false"}
        from submit"""


def insert_runs(
    db: Pipeline, summary: Summary, batch: Sequence[NewRuns], now: float
) -> Later[list[Sequence[int]]]:
    ids: list[list[int]] = [[] for _ in batch]

    def note(rows: Rows) -> None:
        for number, own, first_line, has_timers in rows:
            runs = batch[number]
            ids[number] += own
            if runs.state is State.READY and not (runs.limit_gates or all(runs.keys)):
                summary.ready(runs.job, runs.priority, first_line)
            if has_timers:
                summary.scheduled(runs.due)

    last: Later[Rows] = Later.of([])
    for parts in _statements(batch):
        has_gates = any(batch[number].limit_gates or any(batch[number].keys) for number, _ in parts)
        last = db.send(_insert(has_gates), _values(batch, parts) | {"now": now}, note)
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
    limit_gates = list[str | None]()
    payloads = list[bytes]()
    for number, part in parts:
        runs = batch[number]
        submit = {name: getattr(runs, name) for name in _NAMES} | {
            "number": number,
            "first": len(payloads) + 1,
        }
        if runs.limit_gates:
            limit_gates += [None] * (len(keys) - len(limit_gates)) + runs.limit_gates[part]
        keys += runs.keys[part]
        payloads += runs.payloads[part]
        if runs.request and len(runs.payloads) <= arrays.ROWS_PER_STATEMENT:
            submit |= {"channel": f"\\x{runs.request[0].hex()}", "seq": runs.request[1]}
        submits.append(submit | {"last": len(payloads)})
    return {
        "submits": msgspec.json.encode(submits).decode(),
        "keys": arrays.of_text(keys if any(keys) else ()),
        "limit_gates": arrays.of_text(limit_gates),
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
