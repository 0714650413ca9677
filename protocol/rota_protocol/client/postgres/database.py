"""The database that a client's URL names: connecting to it, and what its errors mean for the caller."""

from __future__ import annotations

import re
from typing import NamedTuple

import psycopg
from psycopg import errors

from rota_protocol.client.postgres import schemas
from rota_protocol.errors import Error, Forbidden, Refused
from rota_protocol.system import database_connection
from rota_protocol.system.database_connection import BoundedConnection
from rota_protocol.system.database_url import READ_ONLY, is_read_only, location, read_url
from rota_protocol.values.text import first_line

# A server that says nothing for this long is given up for a new connection, which may find a new primary.
SILENCE_S = 4.0
# libpq gives no code for why it could not connect.
_WRONG_LOGIN = re.compile(r"authentication failed|no password supplied|(database|role) \".*\" does not exist")


class Link(NamedTuple):
    connection: BoundedConnection
    schema: str


class Database:
    def __init__(self, url: str, schema: str | None) -> None:
        given = read_url(url, "url")
        self._url = url
        self._password = str(given.get("password") or "")
        self.named_schema = schema
        self.location = location(given)

    def connect(self) -> Link:
        connection = database_connection.connect(self._url, "rota client", SILENCE_S)
        try:
            schema = schemas.choose(connection.execute(schemas.FIND).fetchall(), self.named_schema)
        except BaseException:
            connection.close()
            raise
        return Link(connection, schema)

    def explain(self, error: psycopg.Error | Error) -> str | Error:
        """Text for an outage, which may pass. An error for what trying again cannot mend."""
        if isinstance(error, Error):
            return f"{self.location}: {error}" if isinstance(error, schemas.NoStore) else error
        cause = first_line(error.diag.message_primary or str(error))
        if self._password:
            cause = cause.replace(f":{self._password}@", ":***@")
        if is_read_only(error):
            return f"cannot write to {self.location}: {READ_ONLY}"
        if _WRONG_LOGIN.search(cause):
            return Refused(f"cannot log in to {self.location}: {cause}")
        if isinstance(error, errors.InsufficientPrivilege):
            return Forbidden(
                f"{self.location}: {cause}; a role needs `usage` on Rota's schema to submit, and for every other "
                "call `execute` on its function `ask` too"
            )
        if isinstance(error, errors.DiskFull):
            return Refused(f"the disk that holds {self.location} is full")
        if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
            return Refused(f"{self.location} refused the request: {cause}")
        return f"cannot reach {self.location}: {cause}"
