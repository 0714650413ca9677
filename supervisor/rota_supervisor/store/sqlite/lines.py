"""Handing out places in line, which order the ready runs of a job and the runs at a gate."""

from __future__ import annotations

import sqlite3

_RESERVED_AT_ONCE = 10**9


class Lines:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.forget()

    def forget(self) -> None:
        self._next = self._ceiling = 0

    def places(self, how_many: int) -> int:
        """Hands out that many places, and returns the first. The store reserves them in bulk, to save a write."""
        if self._next + how_many > self._ceiling:
            self._db.execute(
                "update meta set value = value + ? where name = 'line_ceiling'", (_RESERVED_AT_ONCE,)
            )
            (self._ceiling,) = self._db.execute(
                "select value from meta where name = 'line_ceiling'"
            ).fetchone()
            self._next = self._ceiling - _RESERVED_AT_ONCE
        self._next += how_many
        return self._next - how_many
