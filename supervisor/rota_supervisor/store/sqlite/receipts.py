"""Receipts in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Mapping

from rota_supervisor.store.interface import Conflict, Receipt

_SAVE = """
    insert into receipts(channel, seq, at, answer) values (?, ?, ?, ?) on conflict (channel)
    do update set seq = excluded.seq, at = excluded.at, answer = excluded.answer where seq < excluded.seq
"""


def read(db: sqlite3.Connection, channels: Collection[bytes]) -> dict[bytes, Receipt]:
    query = "select seq, answer from receipts where channel = ?"
    return {channel: Receipt(*row) for channel in channels for row in db.execute(query, (channel,))}


def save(db: sqlite3.Connection, receipts: Mapping[bytes, Receipt], now: float) -> None:
    rows = [(channel, receipt.seq, now, receipt.answer) for channel, receipt in receipts.items()]
    if db.executemany(_SAVE, rows).rowcount < len(rows):
        raise Conflict("a request has been carried out already")
