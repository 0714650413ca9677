"""The rows that this node has claimed and not yet written an outcome to.

The table has no column for an owner, and a run in the store says only that the node meant to claim a row:
another node may have won it. So a claim's transaction id is put on disk before its commit, and after any
crash PostgreSQL can say whether that very transaction took effect.
"""

from __future__ import annotations

import sqlite3
from pathlib import Path

import msgspec
from msgspec import Struct

from rota_protocol.job_table import ClaimRow


class Receipt(Struct, frozen=True):
    claim: ClaimRow
    # The database and table, which a reload may change.
    place: tuple[str, str]
    start_time: int
    xid: int


class Receipts:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(
            """pragma locking_mode = exclusive;
               pragma journal_mode = wal;
               create table if not exists receipts(token text primary key, receipt blob not null) without rowid;"""
        )
        self.by_token = {
            token: msgspec.json.decode(data, type=Receipt)
            for token, data in self._db.execute("select token, receipt from receipts")
        }

    def holds(self, receipt: Receipt) -> bool:
        return self.by_token.get(receipt.claim.token) is receipt

    def add(self, receipt: Receipt) -> None:
        self._db.execute("pragma synchronous = full")
        self._db.execute(
            "insert into receipts values (?, ?)", (receipt.claim.token, msgspec.json.encode(receipt))
        )
        self.by_token[receipt.claim.token] = receipt

    def remove(self, receipt: Receipt) -> None:
        if self.holds(receipt):
            # No fsync: a receipt that a power cut brings back only has the same outcome written again.
            self._db.execute("pragma synchronous = normal")
            self._db.execute("delete from receipts where token = ?", (receipt.claim.token,))
            del self.by_token[receipt.claim.token]
