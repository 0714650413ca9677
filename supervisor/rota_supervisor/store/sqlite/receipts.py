"""Receipts in SQLite."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Mapping

from rota_supervisor.store.interface import Receipt


def read(db: sqlite3.Connection, channels: Collection[bytes]) -> dict[bytes, Receipt]:
    query = "select seq, answer from receipts where channel = ?"
    return {channel: Receipt(*row) for channel in channels for row in db.execute(query, (channel,))}


def save(db: sqlite3.Connection, receipts: Mapping[bytes, Receipt], now: float) -> None:
    db.executemany(
        "replace into receipts(channel, seq, at, answer) values (?, ?, ?, ?)",
        [(channel, receipt.seq, now, receipt.answer) for channel, receipt in receipts.items()],
    )
