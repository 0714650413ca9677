"""Storing how attempts ended, each under the token of its claim."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from rota_protocol.messages.model import FINAL, State
from rota_supervisor.store.changes import Changes
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.postgres.history import read_output
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.records import MAX_ATTEMPTS_KEPT, ROW_BYTES, Claim, Settlement, stretches

STRETCHES = (
    "unnest(%s::text[], %s::bigint[], %s::bigint[], %s::bigint[]) as given(worker, shift, first, last)"
)
_SUCCEED = """
    update runs set state = 'succeeded', holding = false, node = null, error = null, started = given.started,
                    ended = given.ended, result = given.result, size = given.size
    from unnest(%s::bigint[], %s::bigint[], %s::text[], %s::float8[], %s::float8[], %s::bigint[], %b::bytea[])
         as given(id, seq, worker, started, ended, size, result)
    where runs.id between given.id and given.id and runs.seq = given.seq and runs.worker = given.worker
      and node is not null and not cancelling
"""
_PUT_BACK = f"""
    update runs set state = 'ready', node = null, started = null, attempts = attempts - 1
    from {STRETCHES}
    where id between first and last and seq = id + shift and runs.worker = given.worker
      and node is not null and not cancelling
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
    def __init__(self, db: Session, changes: Changes) -> None:
        self._db, self._changes = db, changes

    def settle(self, settlements: Sequence[Settlement]) -> None:
        succeeded, unstarted = [], []
        for settlement in settlements:
            if settlement.state is State.SUCCEEDED and settlement.output is None:
                succeeded.append(settlement)
            elif settlement.state is State.READY and settlement.started is None:
                unstarted.append(settlement.claim)
            else:
                self._settle_one(settlement)
        if succeeded:
            self._succeed(succeeded)
        if unstarted:
            if self._db.execute(_PUT_BACK, as_stretches(unstarted)).rowcount != len(unstarted):
                raise Conflict(_STALE)
            self._changes.put_back(unstarted)

    def _succeed(self, settlements: list[Settlement]) -> None:
        claims, results = (
            [settlement.claim for settlement in settlements],
            [settlement.result or b"" for settlement in settlements],
        )
        sizes = [ROW_BYTES + claim.size + len(result) for claim, result in zip(claims, results, strict=True)]
        given = [
            _array([claim.id for claim in claims]),
            _array([claim.seq for claim in claims]),
            _array([claim.worker for claim in claims]),
            _array([settlement.started for settlement in settlements]),
            _array([settlement.ended for settlement in settlements]),
            _array(sizes),
        ]
        if self._db.execute(_SUCCEED, [*given, results]).rowcount != len(settlements):
            raise Conflict(_STALE)
        self._changes.succeeded([claim.job for claim in claims], sizes)

    def _settle_one(self, settlement: Settlement) -> None:
        claim, state, is_final = settlement.claim, settlement.state, settlement.state in FINAL
        # Until a run ends, `size` gathers what its attempts have left behind.
        grown = len(settlement.error or b"")
        if settlement.output:
            earlier = read_output(self._db, claim.id)
            output = earlier.then(settlement.output)
            self._db.execute(
                """insert into outputs values (%s, %s, %b)
                   on conflict (run) do update set total = excluded.total, data = excluded.data""",
                [claim.id, *output],
            )
            grown += len(output.data) - len(earlier.data)
        if is_final:
            grown += ROW_BYTES + claim.size + len(settlement.result or b"")
        elif settlement.started is not None:
            self.note_attempt(claim.id, claim.attempt, settlement.started, settlement.ended, settlement.error)
        row = self._db.row(
            _END,
            {"id": claim.id, "seq": claim.seq, "worker": claim.worker, "cancelling": claim.cancelling}
            | {"state": state.value, "keeps_key": settlement.keeps_key, "is_final": is_final, "grown": grown}
            | {"started": settlement.started, "ended": settlement.ended if is_final else None}
            | {"due": settlement.due if state is State.SCHEDULED else claim.due}
            | {"uncharged": not settlement.charged, "failed": settlement.failed, "lost": settlement.lost}
            | {"error": settlement.error, "result": settlement.result},
        )
        if row is None:
            raise Conflict(_STALE)
        self._changes.settled(settlement, row[0])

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


def as_stretches(claims: Sequence[Claim]) -> list[str]:
    return [_array(column) for column in zip(*stretches(claims), strict=True)]


def _array(values: Sequence[float | str | None]) -> str:
    """For numbers and workers' ids, which read the same in JSON. psycopg takes ten times as long over a list."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"
