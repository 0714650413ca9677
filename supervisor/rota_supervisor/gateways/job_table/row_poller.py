"""Keeping a waiting run for each of the next queued rows, and none for any other.

The table stays the queue: the node holds a bounded window of it. An event only says which row to read, and a
scan compares the whole window afresh, so nothing depends on an event or on what this process remembers.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import psycopg

from rota_protocol.client.aio import AsyncClient
from rota_protocol.messages.job_table import JOB, Row
from rota_protocol.messages.model import FINAL, State
from rota_protocol.values import times
from rota_supervisor.gateways.job_table import runs
from rota_supervisor.gateways.job_table.foreign_rows import ForeignRows
from rota_supervisor.gateways.job_table.report import RETRIED_ERRORS, Report, describe
from rota_supervisor.gateways.job_table.row_claims import RowClaims
from rota_supervisor.gateways.job_table.sql import pooler
from rota_supervisor.gateways.job_table.sql.database import Database
from rota_supervisor.gateways.job_table.sql.table import Table

log = logging.getLogger("rota.job_table")

SCAN_EVERY_S = 2.0
# The window: rows that are due within the horizon, and a few beyond it so that `rota runs` shows what is next.
HORIZON_S = 30.0
MAX_NEAR = 1000
MAX_NEAR_PER_KEY = 100
MAX_FAR = 100

_RETRY_PAUSE_S = 0.5
_BACKLOG_LOOK_S = 0.05
# How long the commits for rows that will not run may keep the others waiting, in each scan.
_REJECTING_S = 1.0
_MAX_LISTED = 10 * MAX_NEAR


class _Event(msgspec.Struct):
    jobid: int


class _Entry(NamedTuple):
    run: int
    row: Row
    has_started: bool = False


class RowPoller:
    def __init__(
        self,
        table: Table,
        database: Database,
        client: AsyncClient,
        claims: RowClaims,
        foreign_rows: ForeignRows,
        report: Report,
    ) -> None:
        self._table = table
        self._database = database
        self._client = client
        self._claims = claims
        self._foreign_rows = foreign_rows
        self._report = report
        self._entries: dict[int, _Entry] = {}
        # Keys with due rows that did not fit in the window, which an event must not let a later row overtake.
        self._overflowing_keys: set[str] = set()
        # More keys have due rows than the window has places, so a key that is not in it may have older rows waiting.
        self._has_too_many_keys = False
        self._has_backlog = False
        self._rejections = 0
        self._rejecting_s = 0.0
        self._refusal: str | None = None

    async def run(self) -> None:
        while True:
            try:
                await self._connect()
                await self._honour_earlier_cancels()
                while True:
                    refill_at = self._rows_taken() + MAX_NEAR_PER_KEY // 2
                    self._refusal = None
                    await self._scan()
                    self._report.problem(self, self._refusal)
                    await self._take_events(refill_at)
            except RETRIED_ERRORS as error:
                self._report.problem(self, describe(error))
                await self._database.close()
                await asyncio.sleep(_RETRY_PAUSE_S)

    async def scan_before_exit(self) -> None:
        """A last scan before the gateway exits, so that a row whose run was just cancelled is not left queued."""
        with contextlib.suppress(*RETRIED_ERRORS):
            if self._entries:
                await self._scan(offer=False)

    async def _connect(self) -> None:
        async with self._database.transaction():
            is_shared = self._database.is_shared
            if is_shared:
                log.warning("%s", pooler.SHARED_SESSION)
            self._report.notes(self, [pooler.SHARED_SESSION] if is_shared else [])

    def _rows_taken(self) -> int:
        return self._claims.claims_made + self._rejections

    async def _take_events(self, refill_at: int) -> None:
        """Until a scan is due: by the clock, or because a backlog's window is running low."""
        scan_at = time.monotonic() + SCAN_EVERY_S
        while (left_s := scan_at - time.monotonic()) > 0:
            if self._has_backlog and self._rows_taken() >= refill_at:
                return
            payloads = await self._database.events(
                min(left_s, _BACKLOG_LOOK_S) if self._has_backlog else left_s
            )
            ids = {jobid for payload in payloads if (jobid := _jobid(payload)) is not None}
            if len(ids) > MAX_NEAR:
                return
            if ids:
                async with self._database.transaction() as db:
                    rows = await self._table.queued_among(db, ids)
                await self._withdraw(ids - {row.jobid for row in rows})
                await self._offer(self._fitting(rows))

    def _fitting(self, rows: list[Row]) -> list[Row]:
        """Those of the announced rows for which the window has room. A scan finds the others."""
        horizon_s = time.time() + HORIZON_S
        fitting = []
        depths = Counter(
            self._table.key(entry.row)
            for entry in self._entries.values()
            if not self._is_far(entry.row, horizon_s)
        )
        room = MAX_NEAR - depths.total()
        for row in sorted(rows, key=_queue_order):
            key = self._table.key(row)
            if row.jobid in self._entries or self._is_far(row, horizon_s):
                fitting.append(row)
            elif (
                key in self._overflowing_keys
                or depths[key] >= MAX_NEAR_PER_KEY
                or (room <= 0 and depths[key])
            ):
                self._overflowing_keys.add(key)
                self._has_backlog = True
            elif room > -MAX_NEAR and not self._has_too_many_keys:
                # A key's first row gets in even when other keys' backlogs fill the window.
                depths[key] += 1
                room -= 1
                fitting.append(row)
        return fitting

    async def _scan(self, offer: bool = True) -> None:
        table = self._table
        ours = self._claims.rows() | self._entries.keys()
        self._rejecting_s = 0.0
        async with self._database.transaction() as db:
            running = await self._foreign_rows.read(db)
        live = await self._live_runs()
        ended = [entry for jobid, entry in self._entries.items() if jobid not in live]
        horizon_s = time.time() + HORIZON_S
        async with self._database.transaction() as db:
            near = await table.near(db, horizon_s, MAX_NEAR_PER_KEY, MAX_NEAR)
            far = await table.far(db, horizon_s, MAX_FAR)
            known = await table.queued_among(db, live.keys() | self._entries.keys())
        queued = {row.jobid: row for row in (*near, *far, *known)}
        for entry in ended:
            if (row := queued.get(entry.row.jobid)) and row.is_same_job(entry.row):
                run = await runs.find(self._client, entry.run, row)
                # The run was missed because it changed state between two of the listings by state.
                if run and run.state not in FINAL:
                    live[row.jobid] = entry
                elif run and run.state is State.CANCELLED and not await runs.was_declined(self._client, run):
                    del queued[row.jobid]
                    if not await self._reject(row, _cancelled(run.id)):
                        live[row.jobid] = entry._replace(has_started=True)
        self._entries = live
        if not offer:
            return
        depths = Counter(map(table.key, near))
        is_full = len(near) == MAX_NEAR
        self._overflowing_keys = {
            key for key, depth in depths.items() if is_full or depth >= MAX_NEAR_PER_KEY
        }
        self._has_backlog = bool(self._overflowing_keys)
        self._has_too_many_keys = len(depths) == MAX_NEAR
        await self._withdraw(live.keys() - queued.keys())
        await self._offer(list(queued.values()))
        await self._foreign_rows.review(running, ours | live.keys() | self._claims.rows())

    async def _live_runs(self) -> dict[int, _Entry]:
        live = {}
        for state in (State.SCHEDULED, State.BLOCKED, State.READY, State.RUNNING):
            for run in reversed(await self._client.runs(state, JOB, limit=_MAX_LISTED)):
                if row := runs.row_of(run):
                    live[row.jobid] = _Entry(run.id, row, state is State.RUNNING or run.attempts > 0)
        return live

    async def _honour_earlier_cancels(self) -> None:
        """A run that was cancelled while no gateway looked on has left its row queued, and untouched since."""
        cancelled = await self._client.runs(State.CANCELLED, JOB, limit=MAX_NEAR)
        by_row = {row: run for run in reversed(cancelled) if (row := runs.row_of(run))}
        async with self._database.transaction() as db:
            queued = await self._table.queued_among(db, {row.jobid for row in by_row})
        for row in queued:
            if row in by_row:  # the scan will find that this run has ended, and how
                self._entries[row.jobid] = _Entry(by_row[row].id, row, has_started=True)

    async def _withdraw(self, ids: Iterable[int]) -> None:
        """Only runs that have not begun: one that has will hear that its row is gone when it claims it."""
        gone = [jobid for jobid in ids if jobid in self._entries and not self._entries[jobid].has_started]
        for jobid in gone:
            await self._client.cancel(unique=_unique(jobid))
            del self._entries[jobid]

    async def _offer(self, rows: list[Row]) -> None:
        horizon_s = time.time() + HORIZON_S
        room = MAX_FAR - sum(self._is_far(entry.row, horizon_s) for entry in self._entries.values())
        rows_by_key: defaultdict[str, list[Row]] = defaultdict(list)
        faulty = []
        beyond = []
        for row in sorted(rows, key=_queue_order):
            entry = self._entries.get(row.jobid)
            if entry and entry.row.is_same_job(row):
                continue
            needs_room = self._is_far(row, horizon_s) and not (entry and self._is_far(entry.row, horizon_s))
            if fault := self._table.fault(row):
                faulty.append((row, fault))
            elif needs_room and room <= 0:
                beyond.append(row.jobid)
            else:
                room -= needs_room
                rows_by_key[self._table.key(row)].append(row)
        await self._withdraw([*beyond, *(row.jobid for row, _ in faulty)])
        # Keys are submitted concurrently, so that they share the node's commits. The rows of one key stay in order.
        for error in await asyncio.gather(*map(self._submit, rows_by_key.items()), return_exceptions=True):
            if error:
                raise error
        for row, fault in faulty:
            await self._reject(row, fault)

    async def _submit(self, key_and_rows: tuple[str, list[Row]]) -> None:
        key, rows = key_and_rows
        for row in rows:
            run = await self._client.submit(
                JOB,
                kwargs=msgspec.structs.asdict(row),
                key=key,
                at=times.moment(self._table.due(row)) if row.schedule_time else None,
                unique=_unique(row.jobid),
                replace=True,
            )
            self._entries[row.jobid] = _Entry(run.id, row)

    async def _reject(self, row: Row, message: str) -> bool:
        if self._rejecting_s > _REJECTING_S:
            return False
        began_at = time.monotonic()
        try:
            async with self._database.transaction() as db:
                is_written = await self._table.reject(db, row, message, time.time())
        except psycopg.OperationalError:
            raise
        except psycopg.Error as error:  # a constraint or a trigger, which must not hold up the other rows
            self._refusal = f"cannot end row {row.jobid} yet: {describe(error)}"
            return False
        finally:
            self._rejecting_s += time.monotonic() - began_at
        if is_written:
            self._rejections += 1
            log.warning("row %d will not run: %s", row.jobid, message)
        return is_written

    def _is_far(self, row: Row, horizon_s: float) -> bool:
        return self._table.due(row) > horizon_s


def _queue_order(row: Row) -> tuple[int, int]:
    return row.schedule_time, row.jobid


def _unique(jobid: int) -> str:
    return f"{JOB}:{jobid}"


def _cancelled(run_id: int) -> str:
    return f"cancelled in Rota (run {run_id}) before it started"


def _jobid(payload: str) -> int | None:
    try:
        jobid = msgspec.json.decode(payload, type=_Event, strict=False).jobid
    except (msgspec.DecodeError, RecursionError):
        return None
    return jobid if abs(jobid) < 2**63 else None
