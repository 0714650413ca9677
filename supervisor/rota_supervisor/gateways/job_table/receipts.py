"""The rows that this node has claimed and not yet written an outcome to.

The table has no column for an owner, and a run in the store says only that the node meant to claim a row:
another node may have won it. So a claim's transaction id is put on disk before its commit, and after any
crash PostgreSQL can say whether that very transaction took effect.
"""

from __future__ import annotations

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.messages.job_table import RECEIPTS_TABLE, ClaimRow


class Receipt(Struct, frozen=True):
    claim: ClaimRow
    # The database and table, which a reload may change.
    place: tuple[str, str]
    start_time: int
    xid: int


class Receipts:
    """A thread does the writes, so that a slow disk holds up only the claim that waits for it."""

    def __init__(self, path: Path) -> None:
        self._writer = ThreadPoolExecutor(1)
        try:
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.executescript(f"pragma journal_mode = wal; {RECEIPTS_TABLE};")
            self.by_token = {
                token: msgspec.json.decode(data, type=Receipt)
                for token, data in self._db.execute("select token, receipt from receipts")
            }
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise Refused(f"cannot open {path}: {error}") from None

    def contains(self, receipt: Receipt) -> bool:
        return self.by_token.get(receipt.claim.token) is receipt

    async def add(self, receipt: Receipt) -> None:
        values = (receipt.claim.token, msgspec.json.encode(receipt))
        await self._write("full", "insert or replace into receipts(token, receipt) values (?, ?)", [values])
        self.by_token[receipt.claim.token] = receipt

    async def remove(self, *receipts: Receipt) -> None:
        """Deletes without an fsync. If a crash brings a receipt back, its outcome is only written a second time."""
        tokens = {receipt.claim.token for receipt in receipts if self.contains(receipt)}
        for token in tokens:
            del self.by_token[token]
        await self._write("normal", "delete from receipts where token = ?", [(token,) for token in tokens])

    async def _write(self, synchronous: str, statement: str, rows: list[tuple[object, ...]]) -> None:
        def write() -> None:
            self._db.execute(f"pragma synchronous = {synchronous}")
            self._db.executemany(statement, rows)

        await asyncio.get_running_loop().run_in_executor(self._writer, write)
