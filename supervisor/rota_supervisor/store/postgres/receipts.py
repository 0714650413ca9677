"""Receipts in PostgreSQL. Saving one that is there already fails the turn, so a turn need not read them first."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from rota_supervisor.store.interface import RECEIPT_LIFE_S, Receipt
from rota_supervisor.store.postgres import arrays
from rota_supervisor.store.postgres.pipeline import Pipeline

_SWEPT_AT_ONCE = 10_000


def insert(rows: str) -> str:
    """`rows` selects at, channel, seq and answer."""
    return f"""
        insert into receipts(at, channel, seq, answer) {rows}
        on conflict (channel) do update set seq = excluded.seq, at = excluded.at, answer = excluded.answer
        where case when receipts.seq < excluded.seq then true
                   else conflict('a request has been carried out already') end"""


_SAVE = insert("select %s, * from unnest(%b::bytea[], %s::bigint[], %b::bytea[])")
_READ = "select channel, seq, answer from receipts where channel = any (%b::bytea[])"
_SWEEP = """
    with swept as (
        delete from receipts where ctid = any (array (
            select ctid from receipts where at < %s limit %s::int for update skip locked))
        returning 1)
    select count(*) from swept
"""


def read(db: Pipeline, channels: Collection[bytes]) -> dict[bytes, Receipt]:
    rows = db.rows(_READ, [arrays.of_bytes(list(channels))])
    return {channel: Receipt(seq, answer) for channel, seq, answer in rows}


def save(db: Pipeline, receipts: Mapping[bytes, Receipt], now: float) -> None:
    seqs, answers = zip(*receipts.values(), strict=True)
    db.send(_SAVE, [now, arrays.of_bytes(list(receipts)), arrays.literal(seqs), arrays.of_bytes(answers)])


def sweep(db: Pipeline, now: float, if_any_are_left: Callable[[], object]) -> None:
    given = [now - RECEIPT_LIFE_S, _SWEPT_AT_ONCE]
    db.send(_SWEEP, given, lambda rows: rows[0][0] < _SWEPT_AT_ONCE or if_any_are_left())
