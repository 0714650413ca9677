"""Claiming a row for the worker that is ready to run it, and writing the outcome there when its run has ended."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time

import msgspec
import psycopg

from rota_protocol.client.aio import AsyncClient
from rota_protocol.errors import Error
from rota_protocol.job_table import ClaimRow, Verdict
from rota_protocol.model import FINAL, RunInfo
from rota_supervisor.gateways.job_table import runs
from rota_supervisor.gateways.job_table.database import Connection, Database
from rota_supervisor.gateways.job_table.receipts import Receipt, Receipts
from rota_supervisor.gateways.job_table.report import TROUBLE, Report, describe
from rota_supervisor.gateways.job_table.table import Table

log = logging.getLogger("rota.job_table")

_AGAIN_S = 0.5
_LOOK_EVERY_S = 10.0
_PING_EVERY_S = 1.0
_HELD_ASKS_PER_S = 25
# Longer than the pause between a waiting row's attempts.
_COMPLAINT_LASTS_S = 3.0
# In a cluster, runs fall due by a clock that is not this machine's.
_CLOCK_SKEW_S = 5.0


class RowClaims:
    def __init__(
        self,
        table: Table,
        database: Database,
        client: AsyncClient,
        receipts: Receipts,
        report: Report,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._table, self._database, self._client = table, database, client
        self._receipts, self._report, self._tasks = receipts, report, tasks
        self.claims_made = 0
        self._complained_at = 0.0
        self._held_until: dict[int, float] = {}
        self._inherited = set(receipts.by_token)
        for receipt in receipts.by_token.values():
            tasks.create_task(self._follow(receipt))

    def rows(self) -> set[int]:
        return {receipt.claim.row.jobid for receipt in self._receipts.by_token.values()}

    async def stay_connected(self) -> None:
        """So that no claim waits for a connection, or finds that it has died, and a new one has the old one's flags."""
        while True:
            with contextlib.suppress(*TROUBLE):  # the poller meets the same, and reports it
                async with self._database.transaction() as db:
                    await self._table.set_flags(db, self.rows())
            await asyncio.sleep(_PING_EVERY_S)
            if 0 < self._complained_at < time.monotonic() - _COMPLAINT_LASTS_S:
                self._report.problem(self, None)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Hangs up without an answer while it cannot know whether the row is the worker's."""
        with contextlib.closing(writer), contextlib.suppress(OSError, msgspec.DecodeError):
            claim = msgspec.json.decode(await reader.readline(), type=ClaimRow)
            is_first = claim.token not in self._receipts.by_token
            try:
                verdict = await self._answer(claim, reader)
            except TROUBLE as error:
                # An outage is the poller's to report, and a wait for a lock is no fault.
                if not isinstance(error, psycopg.OperationalError | Error):
                    self._complained_at = time.monotonic()
                    self._report.problem(self, f"cannot claim row {claim.row.jobid}: {describe(error)}")
                verdict = None if claim.token in self._receipts.by_token else Verdict("wait", describe(error))
            if verdict:
                writer.write(msgspec.json.encode(verdict) + b"\n")
            # Only now, so that it takes no time from the spawn.
            if is_first and (receipt := self._receipts.by_token.get(claim.token)):
                self._tasks.create_task(self._follow(receipt))

    async def _answer(self, claim: ClaimRow, worker: asyncio.StreamReader) -> Verdict | None:
        row, table = claim.row, self._table
        if earlier := self._receipts.by_token.get(claim.token):
            async with self._database.transaction() as db:
                was_started = await _was_started(db, await self._table_of(db, earlier), earlier)
            if was_started is not False:
                return Verdict("granted") if was_started else None
            self._receipts.remove(earlier)
            return Verdict("wait", f"the claim of row {row.jobid} was rolled back")
        if (early_s := table.due(row) - time.time()) > 0:
            return Verdict("early" if early_s > _CLOCK_SKEW_S else "wait", f"row {row.jobid} is not due yet")
        # The run before this one freed its key as it ended, a moment before its row could say so.
        for receipt in list(self._receipts.by_token.values()):
            if table.key(receipt.claim.row) == table.key(row) or receipt.claim.row.jobid == row.jobid:
                await self._settle_if_ended(receipt)
        async with self._database.transaction(fail_fast=True) as db:  # the worker has other jobs to run
            if not await table.lock(db, row):
                return Verdict("stale", f"row {row.jobid} was changed, deleted or taken by another node")
            if (holder := await table.holder(db, row)) is not None:
                reason = f"{table.key(row)} is held by row {holder}, which is running"
                return Verdict("wait", reason, self._least_pause_s(row.jobid))
            start_time = table.stamp(time.time())
            if (xid := await table.start(db, row, start_time)) is None:
                return Verdict("wait", f"a trigger or a policy keeps row {row.jobid} from being updated")
            if worker.at_eof():  # cancelled or killed while it waited for us
                raise psycopg.Rollback
            receipt = Receipt(claim, (db.info.dbname, table.name), start_time, xid)
            self._receipts.add(receipt)
        self.claims_made += 1
        return Verdict("granted") if claim.token in self._receipts.by_token else None

    def _least_pause_s(self, jobid: int) -> float:
        """The more rows are held, the less often each asks, so that asking never takes the pool from real work."""
        now = time.monotonic()
        self._held_until = {held: until for held, until in self._held_until.items() if until > now}
        pause_s = len(self._held_until) / _HELD_ASKS_PER_S
        self._held_until[jobid] = now + pause_s + _COMPLAINT_LASTS_S
        return pause_s

    async def settle_ended(self) -> None:
        """The last thing that the gateway does. What is left waits for the next one."""
        with contextlib.suppress(*TROUBLE):
            for receipt in list(self._receipts.by_token.values()):
                await self._settle_if_ended(receipt)

    async def _follow(self, receipt: Receipt) -> None:
        claim = receipt.claim
        while self._receipts.holds(receipt):
            try:
                run = await runs.find(self._client, claim.run, claim.row)
                await self._settle(receipt, run and await self._client.run(run.id).wait(_LOOK_EVERY_S))
            except TimeoutError:
                pass  # a claim that was rolled back loses its receipt long before its run ends
            except TROUBLE as error:
                self._report.problem(claim.token, f"cannot end row {claim.row.jobid} yet: {describe(error)}")
                await asyncio.sleep(_AGAIN_S)
        self._report.problem(claim.token, None)

    async def _settle_if_ended(self, receipt: Receipt) -> None:
        run = await runs.find(self._client, receipt.claim.run, receipt.claim.row)
        if run is None or run.state in FINAL:
            await self._settle(receipt, run, fail_fast=True)

    async def _settle(self, receipt: Receipt, run: RunInfo | None, fail_fast: bool = False) -> None:
        async with self._database.transaction(fail_fast=fail_fast) as db:
            if not self._receipts.holds(receipt):
                return
            table = await self._table_of(db, receipt)
            was_started = await _was_started(db, table, receipt)
            if was_started is None:
                raise psycopg.OperationalError("the transaction that claimed it is still open")
            if table and was_started and not await self._is_superseded(db, table, receipt):
                ended_s = run.ended.timestamp() if run and run.ended else time.time()
                error = runs.error_message(run)
                await table.end(db, receipt.claim.row, receipt.start_time, ended_s, error)
        self._receipts.remove(receipt)

    async def _is_superseded(self, db: Connection, table: Table, receipt: Receipt) -> bool:
        """While a node is down, someone may queue its rows again for the others to run."""
        return receipt.claim.token in self._inherited and await table.was_started_again(
            db, receipt.claim.row, receipt.start_time
        )

    async def _table_of(self, db: Connection, receipt: Receipt) -> Table | None:
        """Where the row is now: since its claim the config may have named another table, or the table a new name."""
        (database, name), row = receipt.place, receipt.claim.row
        if database == db.info.dbname:
            if name == self._table.name:
                return self._table
            if earlier := await self._table.earlier(db, name):
                return earlier
            if await self._table.bears_start(db, row, receipt.start_time):
                return self._table
        log.warning(
            "row %d in %s.%s stays running: that table is out of reach now", row.jobid, database, name
        )
        return None


async def _was_started(db: Connection, table: Table | None, receipt: Receipt) -> bool | None:
    if table is None:
        return False
    return await table.was_started(db, receipt.claim.row, receipt.start_time, receipt.xid)
