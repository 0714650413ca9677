"""The job table's gateway. Its one argument is the descriptor of its link to the supervisor."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import signal
import socket
import sys
from typing import Any

from rota_protocol.client.aio import AsyncClient
from rota_protocol.home import Home, reachable
from rota_protocol.job_table import claims_socket
from rota_protocol.link import Link, Quit
from rota_supervisor import logs
from rota_supervisor.config import Config
from rota_supervisor.gateways.job_table.database import Connection, Database
from rota_supervisor.gateways.job_table.foreign_rows import ForeignRows
from rota_supervisor.gateways.job_table.receipts import Receipts
from rota_supervisor.gateways.job_table.report import Report
from rota_supervisor.gateways.job_table.row_claims import RowClaims
from rota_supervisor.gateways.job_table.row_poller import RowPoller
from rota_supervisor.gateways.job_table.table import Table
from rota_supervisor.messages import LaunchGateway

# Less than the supervisor waits for a child that it has dismissed.
_LAST_WRITES_S = 3.0


class _Dismissed(Exception):
    pass


def main() -> int:
    # One that is sent to every process of the node starts a drain, whose outcomes we must stay to write.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link: Link[Any] = Link(socket.socket(fileno=int(sys.argv[1])), LaunchGateway | Quit)
    match link.wait():
        case [LaunchGateway() as launch, *rest]:
            logs.configure(launch.config)
            try:
                asyncio.run(_serve(launch.config, Home(launch.home), link, is_dismissed=bool(rest)))
            except* _Dismissed:
                pass
    return 0


async def _serve(config: Config, home: Home, link: Link[Any], is_dismissed: bool) -> None:
    assert config.job_table
    table, client, report = Table(config.job_table), AsyncClient(home.path), Report(link.send)
    receipts = Receipts(home.path / "job_table.db")

    async def check_and_listen(db: Connection) -> None:
        await table.check(db)
        await table.listen(db)

    # Two connections, so that no claim waits behind a scan.
    connect = functools.partial(Database, config.job_table.connection, config.folder)
    for_claims, for_scans = connect(table.check), connect(check_and_listen)
    async with asyncio.TaskGroup() as tasks:
        claims = RowClaims(table, for_claims, client, receipts, report, tasks)
        foreign_rows = ForeignRows(table, for_scans, client, report, shares_store=config.database is not None)
        server = await asyncio.start_unix_server(claims.serve, reachable(claims_socket(home)))
        tasks.create_task(claims.stay_connected())
        poller = RowPoller(table, for_scans, client, claims, foreign_rows, report)
        polling = tasks.create_task(poller.run())
        if not is_dismissed:
            await _dismissal(link)
        server.close()
        polling.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WRITES_S):
                await claims.settle_ended()
                await asyncio.wait([polling])
                await poller.look_last()
        raise _Dismissed


async def _dismissal(link: Link[Any]) -> None:
    loop, has_news = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(link.fileno(), has_news.set)
    while not (link.receive() or link.ended):
        await has_news.wait()
        has_news.clear()
    loop.remove_reader(link.fileno())


if __name__ == "__main__":
    sys.exit(main())
