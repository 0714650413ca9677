"""Claiming a row for the worker that is ready to run it."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time

import msgspec
import psycopg

from rota_protocol.errors import Error
from rota_protocol.messages.job_table import ClaimAnswer, ClaimRow
from rota_supervisor.gateways.job_table.receipts import Receipt, Receipts
from rota_supervisor.gateways.job_table.report import RETRIED_ERRORS, Report, describe
from rota_supervisor.gateways.job_table.row_outcomes import RowOutcomes
from rota_supervisor.gateways.job_table.sql.database import Database
from rota_supervisor.gateways.job_table.sql.session import Connection
from rota_supervisor.gateways.job_table.sql.table import Table

_PING_EVERY_S = 1.0
_BLOCKED_ASKS_PER_S = 25
# Longer than the pause between a waiting row's attempts, so a problem stays shown while the row keeps failing.
_PROBLEM_LASTS_S = 3.0
# The supervisor logs each new problem, and a thousand rows may each have their own.
_REPORT_EVERY_S = 60.0
# In a cluster, runs fall due by a clock that is not this machine's.
_CLOCK_SKEW_S = 5.0


class RowClaims:
    def __init__(
        self,
        table: Table,
        database: Database,
        outcomes: RowOutcomes,
        receipts: Receipts,
        report: Report,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._table = table
        self._database = database
        self._outcomes = outcomes
        self._receipts = receipts
        self._report = report
        self._tasks = tasks
        self.claims_made = 0
        self._failed_at = self._reported_at = -math.inf
        self._blocked_until: dict[int, float] = {}

    def rows(self) -> set[int]:
        return {receipt.claim.row.jobid for receipt in self._receipts.by_token.values()}

    async def stay_connected(self) -> None:
        """Keeps the connection open and tested, so that no claim has to wait for a new one.

        Each row that this node is running is flagged by an advisory lock, which PostgreSQL drops with the session. So
        this also takes those locks again after a reconnect, and releases those of rows that have ended.
        """
        while True:
            # The poller gets the same error on its own connection, and reports it.
            with contextlib.suppress(*RETRIED_ERRORS):
                async with self._database.transaction() as db:
                    if not self._database.is_shared:
                        await self._table.set_flags(db, self.rows())
            await asyncio.sleep(_PING_EVERY_S)
            if -math.inf < self._failed_at < time.monotonic() - _PROBLEM_LASTS_S:
                self._failed_at = self._reported_at = -math.inf
                self._report.problem(self, None)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.create_task(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Hangs up without an answer while it cannot know whether the row is the worker's."""
        with contextlib.closing(writer), contextlib.suppress(OSError, msgspec.DecodeError):
            claim = msgspec.json.decode(await reader.readline(), type=ClaimRow)
            is_first = claim.token not in self._receipts.by_token
            try:
                answer = await self._answer(claim, reader)
            except RETRIED_ERRORS as error:
                # An outage is the poller's to report, and a wait for a lock is no fault.
                if not isinstance(error, psycopg.OperationalError | Error):
                    self._report_failure(f"cannot claim row {claim.row.jobid}: {describe(error)}")
                answer = (
                    None if claim.token in self._receipts.by_token else ClaimAnswer("wait", describe(error))
                )
            if answer:
                writer.write(msgspec.json.encode(answer) + b"\n")
            # Following the run begins after the answer is sent, so that it does not delay the spawn.
            if is_first and (receipt := self._receipts.by_token.get(claim.token)):
                self._outcomes.follow(receipt)

    def _report_failure(self, problem: str) -> None:
        self._failed_at = time.monotonic()
        if self._failed_at > self._reported_at + _REPORT_EVERY_S:
            self._reported_at = self._failed_at
            self._report.problem(self, problem)

    async def _answer(self, claim: ClaimRow, worker: asyncio.StreamReader) -> ClaimAnswer | None:
        row = claim.row
        table = self._table
        if earlier := self._receipts.by_token.get(claim.token):
            async with self._database.transaction() as db:
                was_started = await self._outcomes.was_started(db, earlier)
            if was_started is not False:
                return ClaimAnswer("granted") if was_started else None
            await self._receipts.remove(earlier)
            return ClaimAnswer("wait", f"the claim of row {row.jobid} was rolled back")
        if (early_s := table.due(row) - time.time()) > 0:
            return ClaimAnswer(
                "early" if early_s > _CLOCK_SKEW_S else "wait", f"row {row.jobid} is not due yet"
            )
        # The run before this one freed its key as it ended, a moment before its row could say so.
        for receipt in list(self._receipts.by_token.values()):
            if table.key(receipt.claim.row) == table.key(row) or receipt.claim.row.jobid == row.jobid:
                await self._outcomes.settle_if_ended(receipt)
        # During an outage this fails at once, so that the worker is free for other jobs.
        async with self._database.transaction(fail_fast=True) as db:
            answer = await self._claim(db, claim, worker)
            if claim.token not in self._receipts.by_token:
                # Nothing was changed, but a commit would still wait for the server's disk, because locking a row
                # writes to it.
                raise psycopg.Rollback
        self.claims_made += claim.token in self._receipts.by_token
        return answer

    async def _claim(
        self, db: Connection, claim: ClaimRow, worker: asyncio.StreamReader
    ) -> ClaimAnswer | None:
        row = claim.row
        table = self._table
        if not await table.lock(db, row):
            return ClaimAnswer("stale", f"row {row.jobid} was changed, deleted or taken by another node")
        if (holder := await table.holder(db, row)) is not None:
            reason = f"{table.key(row)} is held by row {holder}, which is running"
            return ClaimAnswer("wait", reason, self._least_pause_s(row.jobid))
        start_time = table.stamp(time.time())
        if (xid := await table.start(db, row, start_time, flag=not self._database.is_shared)) is None:
            return ClaimAnswer("wait", f"a trigger or a policy keeps row {row.jobid} from being updated")
        if worker.at_eof():  # cancelled or killed while it waited for us
            return None
        await self._receipts.add(Receipt(claim, (db.info.dbname, table.name), start_time, xid))
        return ClaimAnswer("granted")

    def _least_pause_s(self, jobid: int) -> float:
        """How long a blocked row must wait before it asks again.

        Each asking takes a worker, so the pause grows with the number of blocked rows, which leaves the pool free for
        other work.
        """
        now = time.monotonic()
        self._blocked_until = {
            blocked: until for blocked, until in self._blocked_until.items() if until > now
        }
        pause_s = len(self._blocked_until) / _BLOCKED_ASKS_PER_S
        self._blocked_until[jobid] = now + pause_s + _PROBLEM_LASTS_S
        return pause_s
