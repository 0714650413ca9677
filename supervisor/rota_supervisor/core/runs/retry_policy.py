"""What becomes of a run when its attempt is over: the whole retry policy, as pure functions."""

from __future__ import annotations

import random

import msgspec

from rota_protocol.jobs.options import Options
from rota_protocol.messages.model import ErrorInfo, State
from rota_protocol.messages.work import Outcome, OutcomeKind, Stop
from rota_protocol.values import codec, failures, times
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store.run_records import Claim

_JITTER = 0.25
# The length comes from another's server. If it is meant, asking again once a day does no harm.
_LONGEST_THROTTLE_S = 86400.0
_check_framing = msgspec.msgpack.Decoder(msgspec.Raw).decode


def unstarted(claim: Claim, now: float) -> Settlement:
    if claim.cancelling:
        return Settlement(claim, State.CANCELLED, None, now, charged=False)
    return Settlement(claim, State.READY, None, now, charged=False, keeps_key=True)


def finished(claim: Claim, options: Options, outcome: Outcome, started: float, ended: float) -> Settlement:
    how = outcome.how
    if (how or outcome.value != codec.NIL) and (flaw := _flaw(outcome)):
        error = failures.pack(ErrorInfo("Refused", f"the attempt's outcome cannot be used: {flaw}"))
        how = OutcomeKind.FAILED_FOR_GOOD
        outcome = msgspec.structs.replace(outcome, value=error)
    if how is OutcomeKind.RETURNED and not (outcome.stop or claim.cancelling):
        return Settlement(claim, State.SUCCEEDED, started, ended, outcome.value)
    settlement = Settlement(claim, State.FAILED, started, ended, error=outcome.value)
    if outcome.stop or claim.cancelling:
        # Where the job was when it was stopped is worth keeping; one that returned has nothing to show.
        traceback = "" if how is OutcomeKind.RETURNED else failures.unpack(outcome.value).traceback
        return stopped(settlement, options, outcome.stop, traceback)
    if how is OutcomeKind.SUSPENDED:
        return _suspended(settlement, options)
    if how in (OutcomeKind.ASKED_TO_RETRY, OutcomeKind.THROTTLED):
        pause_s = (
            backoff(claim, options, claim.attempt) if outcome.retry_after is None else outcome.retry_after
        )
        if how is OutcomeKind.THROTTLED:
            return _throttled(settlement, pause_s)
        return _again_after(settlement, options, pause_s)
    return _failed(settlement, options) if how is OutcomeKind.RAISED else settlement


def _flaw(outcome: Outcome) -> str | None:
    """A job runs inside the worker that writes its outcome, so nothing in one is taken on trust."""
    try:
        if outcome.how is OutcomeKind.RETURNED:
            _check_framing(outcome.value)
        else:
            str(error := failures.unpack(outcome.value))
            if outcome.how is OutcomeKind.SUSPENDED:
                msgspec.convert(error.data.get("steps"), list[int])
        if outcome.retry_after is not None:
            outcome.retry_after = times.seconds(outcome.retry_after, "the delay of Retry")
    except Exception as error:
        return failures.storable(str(error))
    return None


def stopped(settlement: Settlement, options: Options, why: Stop, traceback: str = "") -> Settlement:
    if settlement.claim.cancelling or why is Stop.CANCEL:
        return cancelled(settlement, traceback)
    if why is Stop.TIMEOUT:
        limit = f" after {times.format_duration(options.timeout)}" if options.timeout else ""
        settlement.error = failures.pack(ErrorInfo("Timeout", f"timed out{limit}", {}, traceback))
        return _failed(settlement, options)
    if why is Stop.LEASE:
        return interrupted(settlement, options, "its node could not renew its lease in the database")
    return interrupted(settlement, options, "the node was stopped before it had finished")


def cancelled(settlement: Settlement, traceback: str = "") -> Settlement:
    settlement.state = State.CANCELLED
    settlement.error = failures.pack(ErrorInfo("Cancelled", "cancelled while it was running", {}, traceback))
    return settlement


def interrupted(settlement: Settlement, options: Options, cause: str) -> Settlement:
    """Rota itself ended the attempt, through no fault of the run's."""
    settlement.error = failures.pack(ErrorInfo("Interrupted", cause))
    if options.rerun_lost:
        settlement.state = State.READY
        settlement.keeps_key = True
        settlement.charged = False
    return settlement


def lost(settlement: Settlement, options: Options, cause: str) -> Settlement:
    settlement.error = failures.pack(ErrorInfo("WorkerLost", cause))
    settlement.lost = True
    if settlement.claim.losses < options.rerun_lost:
        settlement.state = State.READY
        settlement.keeps_key = True
    return settlement


def backoff(claim: Claim, options: Options, tries: int) -> float:
    """Doubles with each try. The jitter comes from the run's id, so a replayed turn decides the same."""
    spread = 1 + _JITTER * random.Random(f"{claim.id}/{tries}").random()
    longest_s = max(options.backoff_max, options.backoff * (1 + _JITTER))
    plain_s = min(options.backoff * 2.0 ** min(tries - 1, 64), longest_s / (1 + _JITTER))
    return plain_s * spread


def _failed(settlement: Settlement, options: Options) -> Settlement:
    claim = settlement.claim
    settlement.failed = True
    if claim.failures >= options.retries:
        return settlement
    return _again_after(settlement, options, backoff(claim, options, claim.failures + 1))


def _suspended(settlement: Settlement, options: Options) -> Settlement:
    """Its steps decide whether it is to be scheduled instead, and for when."""
    settlement.awaits = set(failures.unpack(settlement.error or b"").data["steps"])
    settlement.state = State.BLOCKED
    settlement.error = None
    settlement.charged = False
    settlement.keeps_key = options.ordered
    return settlement


def _throttled(settlement: Settlement, pause_s: float) -> Settlement:
    """It keeps its place, and what it closes holds it back with the others."""
    settlement.state = State.READY
    settlement.keeps_key = True
    settlement.throttled_until = settlement.ended + min(pause_s, _LONGEST_THROTTLE_S)
    return settlement


def _again_after(settlement: Settlement, options: Options, pause_s: float) -> Settlement:
    settlement.state = State.SCHEDULED
    settlement.keeps_key = options.ordered
    settlement.due = min(settlement.ended + pause_s, times.LATEST)
    return settlement
