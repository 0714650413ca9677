"""Submits with `connection=` in the test kit: stored at once, and undone if their transaction rolls back.

They cannot wait for the commit, because many tests run inside a transaction that never commits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rota.testing.rollbacks import Fate, Watch
from rota_protocol.jobs.submit_options import SubmitOptions, decode_stored
from rota_protocol.messages import requests
from rota_protocol.messages.requests import Request, Submit, Submitted
from rota_supervisor.store.interface import Store
from rota_supervisor.store.run_records import HistoryEntry, RunRow


class _Uncommitted(NamedTuple):
    watch: Watch
    new_ids: list[int]
    # It puts back the run that was replaced.
    undo: Submit | None


class Transactions:
    def __init__(self, store: Store, ask: Callable[[Request], bytes]) -> None:
        self._store = store
        self._ask = ask
        self._uncommitted: list[_Uncommitted] = []

    def submit(self, request: Submit, watch: Watch) -> bytes:
        self.undo_rolled_back()
        replaced = self._waiting_under(request.unique) if request.replace and request.unique else None
        answer = self._ask(request)
        stored = msgspec.msgpack.decode(answer, type=Submitted)
        undo = _as_submit(replaced) if replaced and stored.existed else None
        self._uncommitted.append(_Uncommitted(watch, [] if stored.existed else stored.ids, undo))
        return answer

    def undo_rolled_back(self) -> None:
        uncommitted, self._uncommitted = self._uncommitted, []
        fates = [(one, one.watch()) for one in uncommitted]
        for one, fate in reversed(fates):
            if fate is Fate.ROLLED_BACK:
                self._undo(one)
        self._uncommitted[:0] = [one for one, fate in fates if fate is Fate.OPEN]

    def _undo(self, submit: _Uncommitted) -> None:
        if submit.undo and submit.undo.unique and self._waiting_under(submit.undo.unique):
            self._ask(submit.undo)
        history = self._store.history
        for run_id in history.runs(submit.new_ids).get():
            self._ask(requests.Cancel(id=run_id))
        ended = [run for run in history.runs(submit.new_ids).get().values() if run.ended is not None]
        if ended:
            self._store.begin()
            history.delete([msgspec.convert(run, HistoryEntry, from_attributes=True) for run in ended])
            self._store.commit()

    def _waiting_under(self, name: str) -> RunRow | None:
        runs = self._store.queue.named([name]).get().get(name)
        return self._store.history.runs([runs[-1].id], whole=True).get()[runs[-1].id] if runs else None


def _as_submit(run: RunRow) -> Submit:
    stored = decode_stored(run.options or "{}")
    options = {name: getattr(stored, name) for name in SubmitOptions.__struct_fields__}
    options |= {"at": run.due, "priority": run.priority, "unique": run.unique_name, "replace": True}
    return Submit(job=run.job, calls=[msgspec.Raw(run.payload or b"")], **options)
