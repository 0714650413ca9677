"""Rows marked `running` that this node has no receipt for. Each blocks its user's other rows meanwhile."""

from __future__ import annotations

from collections.abc import Collection

from rota_protocol.client.aio import AsyncClient
from rota_protocol.messages.job_table import JOB
from rota_protocol.messages.model import FINAL, RunInfo
from rota_protocol.values.text import first_line
from rota_supervisor.gateways.job_table import runs
from rota_supervisor.gateways.job_table.report import Report
from rota_supervisor.gateways.job_table.sql.database import Database
from rota_supervisor.gateways.job_table.sql.session import Connection
from rota_supervisor.gateways.job_table.sql.table import Running, Table

_MAX_READ = 1000
_MAX_NOTES = 10
_RECENT_RUNS = 100
# A run's times and its row's start_time are read from the clock by different processes.
_SLACK_S = 1.0


class ForeignRows:
    """Where nodes share a store, it also ends the rows of a node that died and never came back."""

    def __init__(
        self, table: Table, database: Database, client: AsyncClient, report: Report, shares_store: bool
    ) -> None:
        self._table = table
        self._database = database
        self._client = client
        self._report = report
        self._shares_store = shares_store
        self._foreign: set[Running] = set()

    async def read(self, db: Connection) -> list[Running]:
        return await self._table.running(db, _MAX_READ)

    async def review(self, running: list[Running], ours: Collection[int]) -> None:
        """`ours` has the rows with a receipt or an unfinished run at any moment since just before the `read`."""
        foreign = [
            found
            for found in running
            if found.row.jobid not in ours
            and (found in self._foreign or not await self._end_if_abandoned(found))
        ]
        self._foreign = set(foreign)
        notes = [
            first_line(
                f"{self._table.key(row)} is held by row {row.jobid}, which something else marked running"
            )
            for row, _ in foreign[:_MAX_NOTES]
        ]
        if len(foreign) > _MAX_NOTES:
            notes.append(f"{len(foreign) - _MAX_NOTES} more rows were marked running by something else")
        self._report.notes(self, notes)

    async def _end_if_abandoned(self, found: Running) -> bool:
        row, start_time = found
        if not self._shares_store or start_time is None:
            return False
        for state in FINAL:
            for run in await self._client.runs(state, JOB, self._table.key(row), _RECENT_RUNS):
                if run.ended and self._spans(run, found) and not await runs.was_declined(self._client, run):
                    async with self._database.transaction() as db:
                        if found in await self.read(db):
                            ended_s = run.ended.timestamp()
                            await self._table.end(db, row, start_time, ended_s, runs.error_message(run))
                    return True
        return False

    def _spans(self, run: RunInfo, found: Running) -> bool:
        row = runs.row_of(run)
        if not (row and row.jobid == found.row.jobid and run.started and run.ended and found.start_time):
            return False
        # Only the dead node knew just when the attempt began.
        earliest = self._table.stamp(run.due.timestamp() - _SLACK_S)
        return earliest <= found.start_time <= self._table.stamp(run.ended.timestamp() + _SLACK_S)
