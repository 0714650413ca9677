"""A submit over the caller's connection, which commits or rolls back with their own work."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from typing import Any, Protocol, runtime_checkable

from rota_protocol.client.postgres import schemas, submit
from rota_protocol.client.postgres.drivers import Driver, Rows, driver_of, driver_of_async
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.messages.requests import Submit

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
    steps = _signatures.submit(submit.checked(request))
    schema = schemas.choose((yield (schemas.FIND,)), getattr(transport, "schema", None))
    arguments = next(steps)
    while True:
        ((answer,),) = yield (f"select {schemas.quoted(schema)}.submit_calls({{}}, {{}})", *arguments)
        try:
            arguments = steps.send(bytes(answer))
        except StopIteration as end:
            return bytes(end.value)
