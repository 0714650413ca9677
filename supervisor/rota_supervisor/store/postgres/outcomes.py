"""Storing how attempts ended, each under the token of its claim."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rota_protocol.model import FINAL, State
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.postgres.history import read_output
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.records import MAX_ATTEMPTS_KEPT, ROW_BYTES, Claim, Ending, Ledger

_SUCCEED = """
    update runs set state = 'succeeded', holding = false, node = null, error = null, started = given.started,
                    ended = given.ended, result = given.result, size = given.size
    from unnest(%b::bigint[], %b::bigint[], %b::float8[], %b::float8[], %b::bytea[], %b::bigint[])
         as given(id, seq, started, ended, result, size)
    where runs.id = given.id and runs.seq = given.seq and worker = %s and node is not null and not cancelling
"""
_PUT_BACK = """
    update runs set state = 'ready', node = null, started = null, attempts = attempts - 1
    from unnest(%b::bigint[], %b::bigint[]) as given(id, seq)
    where runs.id = given.id and runs.seq = given.seq and worker = %s and node is not null and not cancelling
"""
_END = """
    update runs set state = %(state)s, holding = holding and %(keeps_key)s, node = null, cancelling = false,
        started = %(started)s::float8, ended = %(ended)s::float8, due = %(due)s, result = %(result)b::bytea,
        attempts = attempts - %(uncharged)s::int, failures = failures + %(failed)s::int,
        losses = losses + %(lost)s::int, size = case when %(is_final)s then 0 else size end + %(grown)s::bigint,
        error = case when %(started)s::float8 is null then error else %(error)b::bytea end
    where id = %(id)s::bigint and seq = %(seq)s::bigint and worker = %(worker)s and node is not null
      and (%(cancelling)s or not cancelling)
    returning size
"""
_STALE = "a claim was taken over, or cancelled from another node"


class Outcomes:
    def __init__(self, db: Session, ledger: Ledger) -> None:
        self._db, self._ledger = db, ledger

    def settle(self, endings: Sequence[Ending]) -> None:
        succeeded, unstarted = [], []
        for ending in endings:
            if ending.state is State.SUCCEEDED and ending.output is None:
                succeeded.append(ending)
            elif ending.state is State.READY and ending.started is None:
                unstarted.append(ending.claim)
            else:
                self._settle_one(ending)
        for worker, own in by_worker([ending.claim for ending in succeeded], succeeded).items():
            self._succeed(worker, own)
        for worker, claims in by_worker(unstarted, unstarted).items():
            given = [[claim.id for claim in claims], [claim.seq for claim in claims], worker]
            if self._db.execute(_PUT_BACK, given).rowcount != len(claims):
                raise Conflict(_STALE)
            self._ledger.put_back(claims)

    def _succeed(self, worker: str, endings: list[Ending]) -> None:
        sizes = [ROW_BYTES + ending.claim.size + len(ending.result or b"") for ending in endings]
        columns = zip(
            *((e.claim.id, e.claim.seq, e.started, e.ended, e.result) for e in endings), strict=True
        )
        if self._db.execute(_SUCCEED, [*map(list, columns), sizes, worker]).rowcount != len(endings):
            raise Conflict(_STALE)
        self._ledger.succeeded([ending.claim.job for ending in endings], sizes)

    def _settle_one(self, ending: Ending) -> None:
        claim, state, is_final = ending.claim, ending.state, ending.state in FINAL
        # Until a run ends, `size` gathers what its attempts have left behind.
        grown = len(ending.error or b"")
        if ending.output:
            earlier = read_output(self._db, claim.id)
            output = earlier.then(ending.output)
            self._db.execute(
                """insert into outputs values (%s, %s, %b)
                   on conflict (run) do update set total = excluded.total, data = excluded.data""",
                [claim.id, *output],
            )
            grown += len(output.data) - len(earlier.data)
        if is_final:
            grown += ROW_BYTES + claim.size + len(ending.result or b"")
        elif ending.started is not None:
            self.note_attempt(claim.id, claim.attempt, ending.started, ending.ended, ending.error)
        row = self._db.row(
            _END,
            {"id": claim.id, "seq": claim.seq, "worker": claim.worker, "cancelling": claim.cancelling}
            | {"state": state.value, "keeps_key": ending.keeps_key, "is_final": is_final, "grown": grown}
            | {"started": ending.started, "ended": ending.ended if is_final else None}
            | {"due": ending.due if state is State.SCHEDULED else claim.due}
            | {"uncharged": not ending.charged, "failed": ending.failed, "lost": ending.lost}
            | {"error": ending.error, "result": ending.result},
        )
        if row is None:
            raise Conflict(_STALE)
        self._ledger.settled(ending, row[0])

    def note_attempt(
        self, run_id: int, number: int, started: float, ended: float, error: bytes | None
    ) -> None:
        self._db.execute(
            """with surplus as (
                   delete from attempts where run = %(run)s::bigint and position <= (
                       select position from attempts where run = %(run)s::bigint
                       order by position desc limit 1 offset %(others)s::int))
               insert into attempts(run, number, started, ended, error)
               values (%(run)s::bigint, %(number)s::int, %(started)s, %(ended)s, %(error)b)""",
            {"run": run_id, "number": number, "started": started, "ended": ended, "error": error}
            | {"others": MAX_ATTEMPTS_KEPT - 1},
        )


def by_worker(claims: Sequence[Claim], items: Sequence[Any]) -> dict[str, list[Any]]:
    grouped: dict[str, list[Any]] = {}
    for claim, item in zip(claims, items, strict=True):
        grouped.setdefault(claim.worker, []).append(item)
    return grouped
