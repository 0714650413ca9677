"""A submit over the caller's connection, which commits or rolls back with their own work."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from typing import Any, Protocol, runtime_checkable

from rota_protocol.client.ipc import IpcTransport
from rota_protocol.client.postgres import schemas, submit
from rota_protocol.client.postgres.drivers import Driver, Rows, driver_of, driver_of_async
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.messages.requests import Submit
from rota_protocol.system.home import Home

_signatures = submit.Signatures()


@runtime_checkable
class StandInStore(Protocol):
    """The test kit, whose store is not in the caller's database."""

    def submit_in_transaction(self, driver: Driver[Rows], request: Submit) -> bytes: ...

    async def submit_in_transaction_async(
        self, driver: Driver[Awaitable[Rows]], request: Submit
    ) -> bytes: ...


def submit_over(connection: Any, request: Submit, transport: Transport) -> bytes:
    driver = driver_of(connection)
    if isinstance(transport, StandInStore):
        return transport.submit_in_transaction(driver, request)
    statements = _statements(driver.database, request, transport)
    statement = next(statements)
    while True:
        rows = driver.rows(*statement)
        try:
            statement = statements.send(rows)
        except StopIteration as end:
            return bytes(end.value)


async def submit_over_async(connection: Any, request: Submit, transport: Transport) -> bytes:
    driver = await driver_of_async(connection)
    if isinstance(transport, StandInStore):
        return await transport.submit_in_transaction_async(driver, request)
    statements = _statements(driver.database, request, transport)
    statement = next(statements)
    while True:
        rows = await driver.rows(*statement)
        try:
            statement = statements.send(rows)
        except StopIteration as end:
            return bytes(end.value)


def _statements(
    database: str, request: Submit, transport: Transport
) -> Generator[tuple[Any, ...], Rows, bytes]:
    """Each is SQL and its values."""
    if database != "postgresql":
        raise Refused(f"connection must be to the PostgreSQL database of Rota's store, not to {database}")
    if isinstance(transport, IpcTransport) and (home := Home(transport.path.parent)).uses_sqlite():
        raise Refused(
            f"connection= stores the run in PostgreSQL, where this client's node would never see it: that one keeps "
            f"its runs in {home.store}. Submit after the commit, or give the client the database, as ROTA_URL or url="
        )
    steps = _signatures.submit(submit.checked(request))
    schema = schemas.choose((yield (schemas.FIND,)), getattr(transport, "schema", None))
    arguments = next(steps)
    while True:
        # Libraries put a statement's values into their logs and errors. A memoryview shows only its address there.
        values = [memoryview(argument) for argument in arguments]
        ((answer,),) = yield (f"select {schemas.quoted(schema)}.submit_calls({{}}, {{}})", *values)
        try:
            arguments = steps.send(bytes(answer))
        except StopIteration as end:
            return bytes(end.value)
