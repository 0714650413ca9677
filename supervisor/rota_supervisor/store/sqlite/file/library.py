"""What Rota needs of the SQLite library that Python has loaded."""

from __future__ import annotations

import contextlib
import sqlite3

from rota_protocol.errors import Refused

# That of RHEL 9 and Debian 11. It has no RETURNING, and its upserts must name their columns.
_OLDEST = (3, 34)


def check_library() -> None:
    advice = "use a Python that is built with a newer one, or set `database` to PostgreSQL"
    if sqlite3.sqlite_version_info < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise Refused(
            f"this Python has SQLite {sqlite3.sqlite_version}, and Rota needs {oldest} or later; {advice}"
        )
    try:
        with contextlib.closing(sqlite3.connect(":memory:")) as db:
            db.execute("select * from json_each('[]')")
    except sqlite3.OperationalError:
        raise Refused(f"this Python's SQLite lacks the JSON functions, which Rota needs; {advice}") from None
