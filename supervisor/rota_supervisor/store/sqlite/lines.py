"""Places in line, and who has each key.

The run that has a key is marked `holding`, under a unique index. The runs behind it are `blocked`, in the order
of their `line`, and outside the index that claims use.
"""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec

from rota_protocol.messages.model import State
from rota_supervisor.store.changes import Changes

_LINES_PER_LEASE = 10**9


class Lines:
    def __init__(self, db: sqlite3.Connection, changes: Changes) -> None:
        self._db, self._changes = db, changes
        self.forget()

    def forget(self) -> None:
        self._next_line = self._line_ceiling = 0

    def places(self, how_many: int) -> int:
        """The first of some places in line. They are leased in bulk, which saves a write in each turn."""
        if self._next_line + how_many > self._line_ceiling:
            self._db.execute(
                "update meta set value = value + ? where name = 'line_ceiling'", (_LINES_PER_LEASE,)
            )
            (self._line_ceiling,) = self._db.execute(
                "select value from meta where name = 'line_ceiling'"
            ).fetchone()
            self._next_line = self._line_ceiling - _LINES_PER_LEASE
        self._next_line += how_many
        return self._next_line - how_many

    def states_in_line(self, keys: Sequence[str | None]) -> list[str]:
        taken = self.held({key for key in keys if key is not None})
        states = []
        for key in keys:
            states.append("blocked" if key in taken else "ready")
            if key is not None:
                taken.add(key)
        return states

    def held(self, keys: Collection[str]) -> set[str]:
        query = """select key from runs indexed by runs_holding
                   where holding = 1 and key in (select value from json_each(?))"""
        return {key for (key,) in self._db.execute(query, (_json(keys),))} if keys else set()

    def pass_on(self, keys: Collection[str]) -> None:
        """Gives each free key to its first blocked run, which goes to the back of the ready line."""
        if not keys:
            return
        rows = self._db.execute(
            """select runs.id, job, priority from json_each(?) freed cross join runs on runs.id = (
                   select id from runs indexed by runs_blocked
                   where state = 'blocked' and hold = 0 and key = freed.value order by line limit 1)""",
            (_json(keys),),
        ).fetchall()
        first_line = self.places(len(rows))
        self._db.executemany(
            "update runs set state = 'ready', holding = 1, line = ? where id = ?",
            [(line, row[0]) for line, row in enumerate(rows, first_line)],
        )
        for (job, priority), runs in Counter(row[1:] for row in rows).items():
            self._changes.moved(job, State.BLOCKED, State.READY, runs)
            self._changes.ready(job, priority, first_line)


def _json(values: Iterable[str]) -> str:
    return msgspec.json.encode(list(values)).decode()
