"""Writing the outcome into a claimed row when its run has ended."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time

import psycopg

from rota_protocol.client.aio import AsyncClient
from rota_protocol.messages.model import FINAL, RunInfo
from rota_supervisor.gateways.job_table import runs
from rota_supervisor.gateways.job_table.receipts import Receipt, Receipts
from rota_supervisor.gateways.job_table.report import RETRIED_ERRORS, Report, describe
from rota_supervisor.gateways.job_table.sql.database import Database
from rota_supervisor.gateways.job_table.sql.session import Connection
from rota_supervisor.gateways.job_table.sql.table import Table

log = logging.getLogger("rota.job_table")

_RETRY_PAUSE_S = 0.5
_LOOK_EVERY_S = 10.0
# Each row takes two savepoints, and PostgreSQL slows every session down once a transaction has over 64.
_ROWS_PER_COMMIT = 30


class RowOutcomes:
    def __init__(
        self,
        table: Table,
        database: Database,
        client: AsyncClient,
        receipts: Receipts,
        report: Report,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._table = table
        self._database = database
        self._client = client
        self._receipts = receipts
        self._report = report
        self._tasks = tasks
        self._inherited = set(receipts.by_token)
        # Outcomes that wait for the connection, by token. The first to get it takes others into its commit.
        self._waiting: dict[str, tuple[Receipt, RunInfo | None]] = {}
        for receipt in receipts.by_token.values():
            self.follow(receipt)

    def follow(self, receipt: Receipt) -> None:
        self._tasks.create_task(self._follow(receipt))

    async def settle_ended(self) -> None:
        """Writes the outcomes of ended runs just before the gateway exits. The next gateway writes any that fail."""

        async def attempt(receipt: Receipt) -> None:
            with contextlib.suppress(*RETRIED_ERRORS):
                await self.settle_if_ended(receipt)

        await asyncio.gather(*map(attempt, self._receipts.by_token.values()))

    async def settle_if_ended(self, receipt: Receipt) -> None:
        run = await runs.find(self._client, receipt.claim.run, receipt.claim.row)
        if run is None or run.state in FINAL:
            await self._settle(receipt, run, fail_fast=True)

    async def was_started(self, db: Connection, receipt: Receipt) -> bool | None:
        """Whether the receipt's claim was committed. None while it may yet be."""
        return await _was_started(db, await self._table_of(db, receipt), receipt)

    async def _follow(self, receipt: Receipt) -> None:
        claim = receipt.claim
        has_failed = False
        while self._receipts.contains(receipt):
            try:
                run = await runs.find(self._client, claim.run, claim.row)
                run = run and await self._client.run(run.id).wait(_LOOK_EVERY_S)
                await self._settle(receipt, run, alone=has_failed)
            except TimeoutError:
                pass  # a claim that was rolled back loses its receipt long before its run ends
            except RETRIED_ERRORS as error:
                has_failed = True
                self._report.problem(claim.token, f"cannot end row {claim.row.jobid} yet: {describe(error)}")
                await asyncio.sleep(_RETRY_PAUSE_S)
        self._report.problem(claim.token, None)

    async def _settle(
        self, receipt: Receipt, run: RunInfo | None, *, fail_fast: bool = False, alone: bool = False
    ) -> None:
        """One that has failed goes `alone`, since it may be what made a shared commit fail."""
        token = receipt.claim.token
        written = [receipt]
        if not alone:
            self._waiting[token] = receipt, run
        try:
            async with self._database.transaction(fail_fast=fail_fast) as db:
                if not self._receipts.contains(receipt):
                    return
                self._waiting.pop(token, None)
                await self._write(db, receipt, run)
                if not alone:
                    written += await self._write_waiting(db)
        finally:
            self._waiting.pop(token, None)
        await self._receipts.remove(*written)

    async def _write_waiting(self, db: Connection) -> list[Receipt]:
        """Stops at one that fails, which meets its error again in its own turn."""
        written: list[Receipt] = []
        with contextlib.suppress(psycopg.Error):
            while self._waiting and len(written) < _ROWS_PER_COMMIT:
                _, (receipt, run) = self._waiting.popitem()
                if self._receipts.contains(receipt):
                    async with db.transaction():
                        await self._write(db, receipt, run)
                    written.append(receipt)
        if db.closed:  # psycopg leaves the transaction of a closed connection without an error
            raise psycopg.OperationalError("the connection was lost")
        return written

    async def _write(self, db: Connection, receipt: Receipt, run: RunInfo | None) -> None:
        table = await self._table_of(db, receipt)
        was_started = await _was_started(db, table, receipt)
        if was_started is None:
            raise psycopg.OperationalError("the transaction that claimed it is still open")
        if table and was_started and not await self._is_superseded(db, table, receipt):
            ended_s = run.ended.timestamp() if run and run.ended else time.time()
            await table.end(db, receipt.claim.row, receipt.start_time, ended_s, runs.error_message(run))

    async def _is_superseded(self, db: Connection, table: Table, receipt: Receipt) -> bool:
        """While a node is down, someone may queue its rows again for the others to run."""
        return receipt.claim.token in self._inherited and await table.was_started_again(
            db, receipt.claim.row, receipt.start_time
        )

    async def _table_of(self, db: Connection, receipt: Receipt) -> Table | None:
        """Where the row is now: since its claim the config may have named another table, or the table a new name."""
        (database, name) = receipt.place
        row = receipt.claim.row
        if database == db.info.dbname:
            if name == self._table.name:
                return self._table
            if earlier := await self._table.earlier(db, name):
                return earlier
            if await self._table.has_start_time(db, row, receipt.start_time):
                return self._table
        log.warning(
            "row %d in %s.%s stays running: that table is out of reach now", row.jobid, database, name
        )
        return None


async def _was_started(db: Connection, table: Table | None, receipt: Receipt) -> bool | None:
    if table is None:
        return False
    return await table.was_started(db, receipt.claim.row, receipt.start_time, receipt.xid)
