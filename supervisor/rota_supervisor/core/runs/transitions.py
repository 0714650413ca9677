"""What each change of a run's state does to its row and to its key. A store applies the result, and decides nothing."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from msgspec import Struct

from rota_protocol.jobs.submit_options import decode_stored
from rota_protocol.messages.model import FINAL, ErrorInfo, State
from rota_protocol.values import failures, times
from rota_protocol.values.output import Output
from rota_supervisor.core.runs.causes import cause_of
from rota_supervisor.store.changes import ChangeSet, Columns, Update
from rota_supervisor.store.run_records import (
    ROW_BYTES,
    AttemptRow,
    Claim,
    NewRuns,
    RunRow,
    WaitReason,
    key_gate,
)

SCHEDULED = State.SCHEDULED
BLOCKED = State.BLOCKED
READY = State.READY
SUCCEEDED = State.SUCCEEDED

# Subtracted from a place in line, it gives one before every ordinary place.
_AHEAD_OF_ALL = 2**62
_NO_CAUSE: Columns = {"cause": None, "failed_at": None}


class Settlement(Struct, gc=False):
    """What becomes of a claim, as `retry_policy` decides. One that never started has no `started`."""

    claim: Claim
    state: State
    started: float | None
    ended: float
    result: bytes | None = None
    error: bytes | None = None
    output: Output | None = None
    # Whether it counts among the run's attempts, its failures and its losses.
    charged: bool = True
    failed: bool = False
    lost: bool = False
    # Its worker died while it was executing, whether or not Rota had killed that worker.
    killed: bool = False
    # For a run that goes back to `scheduled`.
    due: float = 0.0
    keeps_key: bool = False
    # The attempt raised `Throttled`, and its limit's value or its job is to be closed until then.
    throttled_until: float | None = None
    # The attempt is suspended until one of the steps at these positions can end.
    awaits: Collection[int] | None = None
    # `settle` fills this in for an attempt that has failed.
    cause: int | None = None


class Route(NamedTuple):
    """A run, the gate of its limit, and the gate at which it is to wait: that one, a pause's, or none."""

    run: RunRow
    limit_gate: str | None
    gate: str | None


class _Builder:
    """Gathers changes to single runs into as few updates as it can."""

    def __init__(self) -> None:
        self.changes = ChangeSet()
        self._updates: dict[tuple[object, ...], Update] = {}

    def move(self, run: RunRow | Claim, state: State, values: Columns, keeps_key: bool = False) -> None:
        shape = (run.state, state, isinstance(run, Claim) and run.cancelling, *values)
        if (update := self._updates.get(shape)) is None:
            cleared = ("waits_for", "gate") if run.state is BLOCKED and state is not BLOCKED else ()
            update = self._updates[shape] = Update([], state, {name: [] for name in values}, cleared)
            self.changes.updates.append(update)
        cast(list[RunRow | Claim], update.runs).append(run)
        for name, value in values.items():
            update.each[name].append(value)
        # A run that waits at its key's gate has nothing to let go of.
        if (
            isinstance(run, RunRow)
            and run.key is not None
            and not (keeps_key or run.waits_for is WaitReason.GATE)
        ):
            self.changes.releases.append((key_gate(run.key), run.id))


def state_when_new(runs: NewRuns, now: float) -> State:
    if runs.waits_for:
        return BLOCKED
    return SCHEDULED if runs.due > now else READY


def settle(settlements: Sequence[Settlement], earlier_outputs: Mapping[int, Output]) -> ChangeSet:
    builder = _Builder()
    succeeded = [
        one
        for one in settlements
        if one.state is SUCCEEDED and one.output is None and one.claim.cause is None
    ]
    if len(succeeded) < len(settlements):
        for one in settlements:
            if one.state is not SUCCEEDED or one.output is not None or one.claim.cause is not None:
                _settle(builder, one, earlier_outputs.get(one.claim.id, Output()))
    if succeeded:
        builder.changes.updates.append(_succeed(succeeded))
    # In the order of the attempts, which is the order in which their keys' next runs then get in line.
    builder.changes.releases = [
        (key_gate(key), one.claim.id) for one in settlements if (key := one.claim.key) and not one.keeps_key
    ]
    return builder.changes


def _succeed(settlements: Sequence[Settlement]) -> Update:
    """What `_settle` does for a success with no output or earlier failure. Most are such, so it works by column."""
    claims = [one.claim for one in settlements]
    results = [one.result or b"" for one in settlements]
    sizes = [
        ROW_BYTES + claim.size + claim.payload_size + len(result)
        for claim, result in zip(claims, results, strict=True)
    ]
    times: dict[str, list[Any]] = {
        "started": [one.started for one in settlements],
        "ended": [one.ended for one in settlements],
    }
    return Update(claims, SUCCEEDED, {**times, "result": results, "size": sizes}, cleared=("error",))


def _settle(builder: _Builder, settlement: Settlement, earlier_output: Output) -> None:
    claim, state = settlement.claim, settlement.state
    # A run that has stored a step has begun for good, so no later submit may take it for one that has not.
    resumes = bool(claim.resumes if settlement.started is None else claim.steps and not settlement.charged)
    attempts = claim.attempt - (not (settlement.charged or resumes))
    values: Columns = {"started": settlement.started, "attempts": attempts, "resumes": resumes}
    size = claim.size + len(settlement.error or b"")
    if settlement.output:
        output = builder.changes.outputs[claim.id] = earlier_output.then(settlement.output)
        size += len(output.data) - len(earlier_output.data)
    if settlement.started is not None:
        values |= {"error": settlement.error, "size": size}
        values |= {"failures": claim.failures + settlement.failed, "losses": claim.losses + settlement.lost}
    if state in FINAL:
        size += ROW_BYTES + claim.payload_size + len(settlement.result or b"")
        values |= {"ended": settlement.ended, "result": settlement.result, "size": size}
    elif settlement.awaits is not None:
        values |= {"expires": None, "waits_for": WaitReason.STEP if state is BLOCKED else None}
    elif settlement.started is not None:
        attempt = AttemptRow(
            claim.id,
            claim.attempt,
            settlement.started,
            settlement.ended,
            settlement.error or b"",
            claim.worker,
        )
        builder.changes.new_attempts.append(attempt)
    has_failed = settlement.started is not None and (settlement.failed or settlement.lost)
    if state is State.FAILED or (has_failed and state not in FINAL):
        settlement.cause = cause_of(claim.job, settlement.error).number
        values |= {"cause": settlement.cause, "failed_at": settlement.ended}
    elif claim.cause is not None and (settlement.started is not None or state in FINAL):
        values |= _NO_CAUSE
    if state is SCHEDULED:
        values["due"] = settlement.due
    if claim.cancelling:
        values["cancelling"] = False
    builder.move(claim, state, values)


def cancel(waiting: Iterable[RunRow], now: float, has_expired: bool = False) -> ChangeSet:
    builder = _Builder()
    for run in waiting:
        values: Columns = {"ended": now, "size": ROW_BYTES + run.size + run.payload_size}
        # With no `seq` it is known to have ended while it waited, and not with the attempt that `started` tells of.
        if run.started is not None:
            values |= {"seq": None, **_NO_CAUSE}
        elif run.cause is not None:
            values |= _NO_CAUSE
        if has_expired:
            what = "its next attempt" if run.attempts else "it"
            values["error"] = failures.pack(ErrorInfo("Expired", f"{what} had not started in time"))
        builder.move(run, State.CANCELLED, values)
    return builder.changes


def ask_to_cancel(running: Iterable[RunRow]) -> ChangeSet:
    """They end as cancelled once their attempts have stopped."""
    builder = _Builder()
    for run in running:
        builder.move(run, run.state, {"cancelling": True}, keeps_key=True)
    return builder.changes


def reschedule(waiting: RunRow, due: float) -> ChangeSet:
    """A run that holds its key while it is scheduled, as an `ordered` one does in its back-off, keeps it."""
    builder = _Builder()
    # A run's life counts from when it first falls due.
    expires = (
        waiting.expires
        if waiting.attempts
        else waiting.expires and min(waiting.expires - waiting.due + due, times.LATEST)
    )
    builder.move(waiting, SCHEDULED, {"due": due, "expires": expires}, keeps_key=waiting.state is SCHEDULED)
    return builder.changes


def replace(replacements: Iterable[tuple[RunRow, NewRuns, float | None]], now: float) -> ChangeSet:
    """Each waiting run takes the arguments, time and options of a later submit, which may have a `max_delay`."""
    builder = _Builder()
    for run, new, max_delay in replacements:
        latest = math.inf if max_delay is None else run.created + max_delay
        due, limit_gate = min(new.due, latest), next(iter(new.limit_gates), None)
        values: Columns = {"payload": new.payloads[0], "key": new.keys[0], "options": new.options, "due": due}
        values |= {"priority": new.priority, "limit_gate": limit_gate}
        values["expires"] = new.expires and new.expires - (new.due - due)
        # Once its time is up it keeps its place, or endless submits would send it to the back of every line.
        stays = latest <= now and (run.key, run.limit_gate, run.priority) == (
            new.keys[0],
            limit_gate,
            new.priority,
        )
        builder.move(run, run.state if stays else SCHEDULED, values, keeps_key=stays)
    return builder.changes


def retry(retries: Iterable[tuple[RunRow, int | None]], due: float, life_s: float | None = None) -> ChangeSet:
    """Each ended run starts afresh under the same id, in the given occurrence, and keeps the record of its attempts.

    `life_s` is their job's `expires`.
    """
    builder = _Builder()
    for run, occurrence in retries:
        own_life_s = decode_stored(run.options or "{}").expires or life_s
        was_waiting = run.state is State.CANCELLED and run.seq is None
        if run.started is not None and run.ended is not None and run.error and not was_waiting:
            attempt = AttemptRow(run.id, run.attempts, run.started, run.ended, run.error, run.worker)
            builder.changes.new_attempts.append(attempt)
        values: Columns = {"due": due, "ended": None, "failures": 0, "losses": 0, "unique_name": None}
        values |= {"occurrence": occurrence, "size": run.size - run.payload_size - ROW_BYTES}
        values["expires"] = own_life_s and min(due + own_life_s, times.LATEST)
        builder.move(run, SCHEDULED, values | _NO_CAUSE)
    return builder.changes


def give_causes(runs: Iterable[tuple[RunRow, int, float]]) -> ChangeSet:
    """For failures that an earlier version stored. Each comes with its cause and its time."""
    builder = _Builder()
    for run, cause, failed_at in runs:
        builder.move(run, run.state, {"cause": cause, "failed_at": failed_at}, keeps_key=True)
    return builder.changes


def is_suspended(run: RunRow) -> bool:
    return run.waits_for is WaitReason.STEP or bool(run.state is SCHEDULED and run.resumes and not run.error)


def detach(children: Iterable[RunRow]) -> ChangeSet:
    builder = _Builder()
    for run in children:
        builder.move(run, run.state, {"parent": None}, keeps_key=True)
    return builder.changes


def wake(runs: Iterable[RunRow], now: float) -> ChangeSet:
    """Ends a back-off or a suspension. One that holds its key meanwhile, as an `ordered` one does, keeps it."""
    builder = _Builder()
    for run in runs:
        builder.move(run, SCHEDULED, {"due": now}, keeps_key=True)
    return builder.changes


def block(runs: Iterable[RunRow], reason: WaitReason) -> ChangeSet:
    """For any reason but a gate, at which the store itself blocks a run."""
    builder = _Builder()
    for run in runs:
        values: Columns = {"waits_for": reason, "gate": None}
        # It was first in its key's line, and is to be so again when it comes back.
        if reason is WaitReason.JOB:
            values["line"] = run.id - _AHEAD_OF_ALL
        builder.move(run, BLOCKED, values, keeps_key=reason is WaitReason.RUN_UNDER_OLD_KEY)
    return builder.changes


def reroute(routes: Iterable[Route]) -> ChangeSet:
    """Each keeps its key and its place in line. One whose turn at its limit had come is first there again."""
    builder = _Builder()
    for run, limit_gate, gate in routes:
        values: Columns = {"limit_gate": limit_gate}
        if gate:
            had_its_turn = run.state is READY and limit_gate and run.limit_gate == limit_gate
            values |= {"gate": gate, "line": run.id - _AHEAD_OF_ALL if had_its_turn else run.line}
            values["waits_for"] = WaitReason.LIMIT if gate == limit_gate else WaitReason.PAUSE
        builder.move(run, BLOCKED if gate else READY, values, keeps_key=True)
    return builder.changes


def unblock(runs: Iterable[RunRow]) -> ChangeSet:
    """One that waited for its job goes back to its key's gate, which the caller opens once all are back."""
    builder = _Builder()
    for run in runs:
        if run.waits_for is WaitReason.JOB and run.key is not None:
            builder.move(
                run, BLOCKED, {"waits_for": WaitReason.GATE, "gate": key_gate(run.key)}, keeps_key=True
            )
        else:
            builder.move(run, SCHEDULED, {}, keeps_key=True)
    return builder.changes


def change_keys(new_keys: Iterable[tuple[RunRow, str | None]]) -> ChangeSet:
    """A run that was in line gets in line again, as a timer that is due. Any other goes on waiting as it did."""
    builder = _Builder()
    for run, key in new_keys:
        builder.move(run, SCHEDULED if is_in_line(run) else run.state, {"key": key})
    return builder.changes


def is_in_line(run: RunRow) -> bool:
    return run.state is READY or bool(run.gate) or run.waits_for is WaitReason.RUN_UNDER_OLD_KEY
