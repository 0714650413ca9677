"""Copies of running attempts' output, which a node stores for as long as another asks for them."""

from __future__ import annotations

from rota_protocol.values.output import Output
from rota_supervisor.store.cluster import LiveOutput
from rota_supervisor.store.later import Later
from rota_supervisor.store.postgres.pipeline import Pipeline, first_column

_WANTED_FOR_S = 15.0

_READ = "select asked_at, worker, seq, total, data, progress, progress_total from live_outputs where run = %s::bigint"
_ASK = """insert into live_outputs(run, asked_at) values (%s::bigint, %s::float8)
          on conflict (run) do update set asked_at = excluded.asked_at"""
_SAVE = """update live_outputs set worker = %s, seq = %s::bigint, total = %s::bigint, data = %b,
                                   progress = %s::float8, progress_total = %s::float8
           where run = %s::bigint"""
_FORGET = """
    delete from live_outputs where run = any (array (
        select run from live_outputs where asked_at < %s::float8 for update skip locked))
"""


class PostgresLiveOutputs:
    def __init__(self, db: Pipeline) -> None:
        self._db = db

    def ask(self, run: int, now: float) -> LiveOutput | None:
        row = self._db.row(_READ, [run])
        if row is None or row[0] < now - _WANTED_FOR_S / 3:
            self._db.send(_ASK, [run, now])
        if row is None or row[1] is None:
            return None
        _, worker, seq, total, data, done, out_of = row
        return LiveOutput(run, worker, seq, Output(total, data), None if done is None else (done, out_of))

    def wanted(self, now: float) -> Later[list[int]]:
        query = "select run from live_outputs where asked_at >= %s::float8"
        return self._db.send(query, [now - _WANTED_FOR_S]).then(first_column)

    def save(self, copy: LiveOutput) -> None:
        self._db.send(
            _SAVE, [copy.worker, copy.seq, *copy.output, *(copy.progress or (None, None)), copy.run]
        )

    def forget(self, now: float) -> None:
        self._db.send(_FORGET, [now - _WANTED_FOR_S])
