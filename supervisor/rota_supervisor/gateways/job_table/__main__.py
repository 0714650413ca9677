"""The job table gateway's process."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys

from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.locating import by_socket
from rota_protocol.messages.requests import MAX_MESSAGE_BYTES
from rota_protocol.system.home import Home, reachable
from rota_supervisor.gateways.job_table.foreign_rows import ForeignRows
from rota_supervisor.gateways.job_table.receipts import Receipts
from rota_supervisor.gateways.job_table.report import Report
from rota_supervisor.gateways.job_table.row_claims import RowClaims
from rota_supervisor.gateways.job_table.row_outcomes import RowOutcomes
from rota_supervisor.gateways.job_table.row_poller import RowPoller
from rota_supervisor.gateways.job_table.sql.database import Database
from rota_supervisor.gateways.job_table.sql.table import Table
from rota_supervisor.gateways.process import SHUTDOWN_TIMEOUT_S, SupervisorLink, run_gateway
from rota_supervisor.messages import LaunchGateway

# The node is not ready until this gateway reports. It does so by this time, even if it is still connecting.
_FIRST_REPORT_S = 2.0


class _Exit(Exception):
    """Leaves the task group, which cancels its tasks."""


async def _serve(launch: LaunchGateway, supervisor: SupervisorLink) -> None:
    config = launch.config
    home = Home(launch.home)
    assert config.job_table
    table = Table(config.job_table)
    client = AsyncClient.over(by_socket(home.socket))
    report = Report(supervisor.report)
    receipts = Receipts(home.job_table_receipts)
    asyncio.get_running_loop().call_later(_FIRST_REPORT_S, report.started)
    # Two connections, so that no claim waits behind a scan.
    connect = functools.partial(Database, config.job_table.connection, config.folder, table.check)
    for_claims = connect()
    for_scans = connect(table.listen)
    try:
        # Every task belongs to this group, so that the death of any ends the process.
        async with asyncio.TaskGroup() as tasks:
            outcomes = RowOutcomes(table, for_claims, client, receipts, report, tasks)
            claims = RowClaims(table, for_claims, outcomes, receipts, report, tasks)
            shares_store = config.database is not None
            foreign_rows = ForeignRows(table, for_scans, client, report, shares_store)
            poller = RowPoller(table, for_scans, client, claims, foreign_rows, report)
            address = reachable(home.job_table_socket)
            server = await asyncio.start_unix_server(claims.accept, address, limit=MAX_MESSAGE_BYTES)
            tasks.create_task(claims.stay_connected())
            polling = tasks.create_task(poller.run())
            await supervisor.wait_for_exit_request()
            server.close()
            polling.cancel()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SHUTDOWN_TIMEOUT_S):
                    await outcomes.settle_ended()
                    await asyncio.wait([polling])
                    await poller.scan_before_exit()
            raise _Exit
    except* _Exit:
        pass


if __name__ == "__main__":
    sys.exit(run_gateway(_serve))
