"""Reading a PostgreSQL URL so that no message can repeat its password, and what Rota adds to it."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rota_protocol.errors import Refused

READ_ONLY = "the database is read-only: default_transaction_read_only is on, or the server is a standby"
# PgBouncer greets every client with what the server told it first, so it says "read-only" long after that has
# ended. A connection that was refused for that cause is made again with this, and asks the server itself.
ASK_THE_SERVER = {"target_session_attrs": "any"}


def read_url(url: str, what: str) -> dict[str, Any]:
    """libpq's parameters."""
    # libpq ends the password at a bare @ or /, and would then print its rest as a host or database.
    if not re.search(r"://.*[@/].*@", url.partition("?")[0]):
        with contextlib.suppress(psycopg.Error, UnicodeError):
            parameters = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
                return parameters
        if name := _unknown_parameter(url):
            hint = "; did you mean 'sslmode'?" if name == "ssl" else ""
            raise Refused(f"{what} has the parameter {name!r}, which libpq does not take{hint}")
    raise Refused(
        f"{what} is not a valid URL; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of % @ / ? and space in the password percent-encoded (as %25 %40 %2F %3F %20), "
        "and only libpq's parameters after a ?"
    )


def _unknown_parameter(url: str) -> str | None:
    """None also where the name could be a part of a password."""
    query = url.partition("?")[2]
    if "@" in query:
        return None
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    names = re.findall(r"(?:^|&)(\w{1,60})=", query.partition("password=")[0])
    return next((name for name in names if name not in known), None)


def location(parameters: dict[str, Any]) -> str:
    """The database's name in messages."""
    port = f":{parameters['port']}" if parameters.get("port") else ""
    return f"postgresql://{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"


def connection_defaults(conninfo: str, **ours: str) -> dict[str, str]:
    """The defaults in `ours` that the user has not set in `conninfo`, the environment or a service file.

    They always include `target_session_attrs`, without which libpq stays with a standby that answers first. A
    service's `connect_timeout` is passed on, because psycopg enforces that one and reads no service file.
    """
    given = conninfo_to_dict(conninfo)
    service = _read_service(str(given.get("service") or os.environ.get("PGSERVICE", "")))
    in_environment = {
        option.keyword.decode()
        for option in psycopg.pq.Conninfo.get_defaults()
        if option.envvar and os.environ.get(option.envvar.decode())
    }
    taken = given.keys() | service.keys() | in_environment
    ours = {"target_session_attrs": "read-write"} | ours
    defaults = {keyword: value for keyword, value in ours.items() if keyword not in taken}
    if "connect_timeout" in service.keys() - given.keys():
        defaults["connect_timeout"] = service["connect_timeout"]
    return defaults


def is_read_only(error: psycopg.Error) -> bool:
    """Whether a write was refused, or a host was passed over, for the cause that `READ_ONLY` names."""
    return isinstance(error, psycopg.errors.ReadOnlySqlTransaction) or "session is read-only" in str(error)


def _read_service(name: str) -> dict[str, str]:
    """The settings of a libpq service. They are parsed here, as libpq returns them only mixed with its defaults."""
    if not name:
        return {}
    paths = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        paths.append(os.path.join(folder, "pg_service.conf"))
    for path in paths:
        # An unreadable file needs no error here: libpq reports it when it connects.
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            for section in re.split(r"(?m)^\s*\[", file.read())[1:]:
                if section.startswith(f"{name}]"):
                    return dict(reversed(re.findall(r"(?m)^\s*(\w+)=(.*?)\s*$", section)))
    return {}
