"""Who has each key, when several nodes may be freeing it and queueing for it at once.

A run that needs a key is stored as `blocked`, and one that ends just lets go. Each notes the key here. Once a turn,
those keys are locked in one order and each free one goes to its first blocked run. Whichever node locks a key second
sees what the first has done, so no run is left blocked behind nobody; and a turn locks once, so no two deadlock.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from rota_protocol.messages.model import State
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.postgres.session import Lock, Session

_KEYS_PER_STATEMENT = 5000
_PASS_ON = """
    with heirs as (
        select first.id, place from unnest(%s::text[]) with ordinality as freed(key, place), lateral (
            select id from runs where state = 'blocked' and hold = 0 and key = freed.key
              and not exists (select from runs holder where holder.holding and holder.key = freed.key offset 0)
            order by line limit 1 for no key update) first)
    update runs set state = 'ready', holding = true, line = (select nextval('lines')) + place
    from heirs where runs.id between heirs.id and heirs.id
    returning job, priority, line
"""


class Keys:
    def __init__(self, db: Session, changes: Changes) -> None:
        self._db, self._changes = db, changes
        self._touched: dict[str | None, None] = {}

    def touch(self, keys: Iterable[str | None]) -> None:
        self._touched.update(dict.fromkeys(keys))

    def forget(self) -> None:
        self._touched.clear()

    def pass_on(self) -> None:
        keys = [key for key in self._touched if key is not None]
        self.forget()
        if keys:
            self._db.lock(Lock.KEY, keys)
        for start in range(0, len(keys), _KEYS_PER_STATEMENT):
            rows = self._db.rows(_PASS_ON, [keys[start : start + _KEYS_PER_STATEMENT]])
            first_line = min((line for _, _, line in rows), default=0)
            for (job, priority), runs in Counter(row[:2] for row in rows).items():
                self._changes.moved(job, State.BLOCKED, State.READY, runs)
                self._changes.ready(job, priority, first_line)
