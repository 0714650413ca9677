"""Reading a PostgreSQL URL so that no message can repeat its password."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rota_protocol.errors import Refused


def read_url(url: str, what: str) -> dict[str, Any]:
    """libpq's parameters."""
    # libpq ends the password at a bare @ or /, and would then print its rest as a host or database.
    if not re.search(r"://.*[@/].*@", url.partition("?")[0]):
        with contextlib.suppress(psycopg.Error, UnicodeError):
            parameters = conninfo_to_dict(url)
            if re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
                return parameters
    raise Refused(
        f"{what} is not a valid URL; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any of % @ / ? in the password percent-encoded (as %25 %40 %2F %3F), "
        "and only libpq's parameters after a ?"
    )
