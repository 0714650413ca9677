"""Reading runs from the store, in the ways that several parts of the core do."""

from __future__ import annotations

from collections.abc import Iterator

from rota_protocol.errors import NotFound
from rota_supervisor.core.context import Context
from rota_supervisor.store.run_records import RunRow, Selection, key_gate

PAGE = 2000


def run(context: Context, run_id: int, lock: bool = False) -> RunRow | None:
    return context.store.history.runs([run_id], lock=lock).get().get(run_id)


def existing_run(context: Context, run_id: int, lock: bool = False) -> RunRow:
    if found := run(context, run_id, lock):
        return found
    raise no_such_run(context, run_id)


def no_such_run(context: Context, run_id: int) -> NotFound:
    hint = "finished runs are kept only as long as `keep` and `keep_size` allow"
    if context.store.cluster:
        hint += ", and one submitted in a transaction appears at its commit"
    return NotFound(f"there is no run {run_id}; {hint}")


def whole(context: Context, row: RunRow) -> RunRow:
    """With its payload and result, which are read apart only if they are large."""
    if row.payload is not None:
        return row
    return context.store.history.runs([row.id], whole=True).get().get(row.id, row)


def pages(context: Context, selection: Selection) -> Iterator[list[RunRow]]:
    """All the selected runs, locked. Each page is read only after the caller has dealt with the last."""
    after = 0
    while page := context.store.queue.select(selection, after, PAGE):
        yield page
        after = page[-1].id


def key_holder(context: Context, key: str | None) -> int | None:
    return next(iter(context.store.history.holders(key_gate(key))), None) if key else None
