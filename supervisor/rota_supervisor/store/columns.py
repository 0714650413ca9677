"""The select lists that both stores share. Each is made from a record's field names, so the two cannot drift."""

from __future__ import annotations

from msgspec import Struct

from rota_protocol.messages.stats import Span
from rota_supervisor.store.run_records import (
    KEY_GATE_PREFIX,
    AttemptRow,
    Claim,
    HistoryEntry,
    NewRuns,
    RunRow,
)
from rota_supervisor.store.workflows import ChildRow, StepRow

_SMALL_BYTES = 4096


def select_list(record: type[Struct], *, before: str | None = None, **computed: str) -> str:
    """Each field is the column of its name, unless it is `computed`. Those from `before` on keep their defaults."""
    names = record.__struct_fields__
    return ", ".join(computed.get(name, name) for name in names[: names.index(before) if before else None])


KEY_GATE = f"('{KEY_GATE_PREFIX}' || runs.key)"
# As the partial indexes spell them.
HOLDS_LIMIT = "state in ('ready', 'running')"
MAY_EXPIRE = "expires is not null and state in ('scheduled', 'blocked', 'ready')"
IS_OPEN = "(case when ended is null then 1 else 0 end)"
# The index of ended runs keeps each kind in order of time, so that no kind can crowd out another. A kind is a sum.
FAILED, KEYED, UNSTARTED, CHILD_OF_RUN = 1, 2, 4, 8
_CANCELLED_WHILE_WAITING = "state = 'cancelled' and (started is null or seq is null)"
HISTORY_KIND = f"""(case when state = 'failed' then {FAILED} else 0 end
    + case when {_CANCELLED_WHILE_WAITING} then {UNSTARTED} when key is null then 0 else {KEYED} end
    + case when parent is null then 0 else {CHILD_OF_RUN} end)"""
KINDS = (0, FAILED, KEYED, KEYED + FAILED, UNSTARTED)
KINDS_WITH_CHILDREN = (*KINDS, *(kind + CHILD_OF_RUN for kind in KINDS))
# Of a scheduled run. One that is suspended has had an attempt too.
IN_BACK_OFF = "attempts > 0 and (not resumes or coalesce(length(error), 0) > 0)"
NEXT_ATTEMPT = "attempts + case when resumes then 0 else 1 end"
HOLDS_KEY = f"""(runs.key is not null and exists (
    select 1 from gate_holders holder where holder.gate = {KEY_GATE} and holder.run = runs.id))"""
SMALL_PAYLOAD = f"case when length(payload) <= {_SMALL_BYTES} then payload end"
_IS_SMALL = f"length(payload) + coalesce(length(result), 0) <= {_SMALL_BYTES}"

WHOLE_RUN = select_list(RunRow, holds_key=HOLDS_KEY, payload_size="length(payload)")
RUN = select_list(
    RunRow,
    holds_key=HOLDS_KEY,
    payload_size="length(payload)",
    payload=f"case when {_IS_SMALL} then payload end",
    result=f"case when {_IS_SMALL} then result end",
)
# The claim that a ready run would become, up to its payload.
NEW_CLAIM = select_list(Claim, before="payload", attempt=NEXT_ATTEMPT, payload_size="length(payload)")
# The claim of a running run. Its worker has the payload already.
CLAIM = select_list(
    Claim,
    before="start_at",
    attempt="attempts",
    payload_size="length(payload)",
    payload="substr(payload, 1, 0)",
)
ATTEMPT = select_list(AttemptRow)
SPAN = select_list(
    Span,
    before="is_earlier",
    started=f"case when not ({_CANCELLED_WHILE_WAITING}) then started end as started",
    attempt="attempts",
)
HISTORY_ENTRY = select_list(HistoryEntry)
CHILD = select_list(ChildRow, result=f"case when length(result) <= {_SMALL_BYTES} then result end")
STEP = select_list(StepRow)
# Their rows are deleted with their runs.
TABLES_BY_RUN = ("outputs", "attempts", "steps", "messages")
# What changes in a step that has not ended.
STEP_CHANGES = ", ".join(
    f"{name} = excluded.{name}"
    for name in ("ended", "until", "is_awaited", "message", "failed", "steps_at_end", "result")
)
# The columns that all the runs of one `NewRuns` share, and that are stored as they are given.
SHARED_BY_NEW_RUNS = tuple(
    name
    for name in NewRuns.__struct_fields__
    if name not in ("payloads", "keys", "state", "waits_for", "request", "limit_gates", "reserved_until")
)


def roots_in_history(source: str, failed: bool) -> list[str]:
    """A select for each kind of the failed runs, or of the other ended ones. Children are pruned with their roots."""
    return [
        f"select {HISTORY_ENTRY} from {source} where ended is not null and {HISTORY_KIND} = {kind}"
        for kind in KINDS
        if bool(kind & FAILED) == failed
    ]
