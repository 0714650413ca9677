"""Writing the rows of a `ChangeSet` to SQLite."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, cast

from msgspec.structs import astuple

from rota_protocol.values.output import Output
from rota_supervisor.store import columns
from rota_supervisor.store.changes import Update
from rota_supervisor.store.interface import Conflict
from rota_supervisor.store.run_records import MAX_ATTEMPTS_KEPT, AttemptRow, Claim
from rota_supervisor.store.sqlite.statements import parts

_ROWS_PER_STATEMENT = (64, 1)


def update_runs(db: sqlite3.Connection, update: Update) -> None:
    runs = update.runs
    each = dict(update.each)
    if "result" in each:  # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes
        each["result"] = [value and bytearray(value) for value in each["result"]]
    given: list[list[Any]] = [*each.values(), [run.id for run in runs]]
    guard = None
    if isinstance(runs[0], Claim):
        claims = cast(Sequence[Claim], runs)
        given += [claim.seq for claim in claims], [claim.worker for claim in claims]
        guard = "+state = 'running'" if claims[0].cancelling else "+state = 'running' and not cancelling"
    values = list(chain.from_iterable(zip(*given, strict=True)))
    width = len(given)
    updated = 0
    for part in parts(len(runs), _ROWS_PER_STATEMENT):
        statement = _update(update.state, tuple(each), update.cleared, guard, part.stop - part.start)
        updated += db.execute(statement, values[part.start * width : part.stop * width]).rowcount
    if updated != len(runs):
        raise Conflict("an outcome came under a stale claim")


@functools.cache
def _update(
    state: str, names: tuple[str, ...], cleared: tuple[str, ...], guard: str | None, rows: int
) -> str:
    """It takes for each run the named columns, its id, and with a `guard` the seq and worker of its claim."""
    matched = ("id", "seq", "worker") if guard else ("id",)
    width = len(names) + len(matched)
    # For one row, joining would cost more than it saves.
    source = "" if rows == 1 else f"from (values {', '.join(['(' + ', '.join('?' * width) + ')'] * rows)})"
    terms = [f"{name} = {'?' if rows == 1 else f'column{n}'}" for n, name in enumerate(names + matched, 1)]
    assigned = [f"state = '{state}'", *(f"{name} = null" for name in cleared), *terms[: len(names)]]
    conditions = [*terms[len(names) :], *filter(None, [guard])]
    return f"update or fail runs set {', '.join(assigned)} {source} where {' and '.join(conditions)}"


def add_attempts(db: sqlite3.Connection, attempts: Sequence[AttemptRow]) -> None:
    """Their output is stored already."""
    marks = ", ".join("?" * len(AttemptRow.__struct_fields__))
    db.executemany(
        f"""insert into attempts({columns.ATTEMPT}, output_end)
            values ({marks}, coalesce((select total from outputs where run = ?1), 0))""",
        map(astuple, attempts),
    )
    db.executemany(
        """delete from attempts where rowid in (
               select rowid from attempts where run = ? order by rowid desc limit -1 offset ?)""",
        [(attempt.run, MAX_ATTEMPTS_KEPT) for attempt in attempts],
    )


def save_outputs(db: sqlite3.Connection, outputs: Mapping[int, Output]) -> None:
    db.executemany(
        """insert into outputs(run, total, data) values (?, ?, ?)
           on conflict (run) do update set total = excluded.total, data = excluded.data""",
        [(run_id, output.total, output.data) for run_id, output in outputs.items()],
    )
