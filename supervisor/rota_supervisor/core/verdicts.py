"""What becomes of a run when its attempt is over: the whole retry policy, as pure functions."""

from __future__ import annotations

import random

import msgspec

from rota_protocol import codec, failures, times
from rota_protocol.model import ErrorInfo, State
from rota_protocol.options import Options
from rota_protocol.work import Ended, Outcome, Stop
from rota_supervisor.store.records import Claim, Ending

_JITTER = 0.25
_check_framing = msgspec.msgpack.Decoder(msgspec.Raw).decode


def unstarted(claim: Claim, now: float) -> Ending:
    if claim.cancelling:
        return Ending(claim, State.CANCELLED, None, now, charged=False)
    return Ending(claim, State.READY, None, now, charged=False, keeps_key=True)


def finished(claim: Claim, options: Options, outcome: Outcome, started: float, ended: float) -> Ending:
    how = outcome.how
    if (how or outcome.value != codec.NIL) and (flaw := _flaw(outcome)):
        error = failures.pack(ErrorInfo("Refused", f"the attempt's outcome cannot be used: {flaw}"))
        how, outcome = Ended.FAILED_FOR_GOOD, msgspec.structs.replace(outcome, value=error)
    if how is Ended.RETURNED and not (outcome.stop or claim.cancelling):
        return Ending(claim, State.SUCCEEDED, started, ended, outcome.value)
    ending = Ending(claim, State.FAILED, started, ended, error=outcome.value)
    if outcome.stop or claim.cancelling:
        # Where the job was when it was stopped is worth keeping; one that returned has nothing to show.
        traceback = "" if how is Ended.RETURNED else failures.unpack(outcome.value).traceback
        return stopped(ending, options, outcome.stop, traceback)
    if how is Ended.ASKED_TO_RETRY:
        pause_s = (
            backoff(claim, options, claim.attempt) if outcome.retry_after is None else outcome.retry_after
        )
        return _again_after(ending, options, pause_s)
    return _failed(ending, options) if how is Ended.RAISED else ending


def _flaw(outcome: Outcome) -> str | None:
    """A job runs inside the worker that writes its outcome, so nothing in one is taken on trust."""
    try:
        if outcome.how is Ended.RETURNED:
            _check_framing(outcome.value)
        else:
            str(failures.unpack(outcome.value))
        if outcome.retry_after is not None:
            outcome.retry_after = times.seconds(outcome.retry_after, "the delay of Retry")
    except Exception as error:
        return failures.storable(str(error))
    return None


def stopped(ending: Ending, options: Options, why: Stop, traceback: str = "") -> Ending:
    if ending.claim.cancelling or why is Stop.CANCEL:
        return cancelled(ending, traceback)
    if why is Stop.TIMEOUT:
        limit = f" after {times.spoken(options.timeout)}" if options.timeout else ""
        ending.error = failures.pack(ErrorInfo("Timeout", f"timed out{limit}", {}, traceback))
        return _failed(ending, options)
    if why is Stop.LEASE:
        return interrupted(ending, options, "its node could not renew its lease in the database")
    return interrupted(ending, options, "the node was stopped before it had finished")


def cancelled(ending: Ending, traceback: str = "") -> Ending:
    ending.state = State.CANCELLED
    ending.error = failures.pack(ErrorInfo("Cancelled", "cancelled while it was running", {}, traceback))
    return ending


def interrupted(ending: Ending, options: Options, cause: str) -> Ending:
    """Rota itself ended the attempt, through no fault of the run's."""
    ending.error = failures.pack(ErrorInfo("Interrupted", cause))
    if options.rerun_lost:
        ending.state, ending.keeps_key, ending.charged = State.READY, True, False
    return ending


def lost(ending: Ending, options: Options, cause: str) -> Ending:
    ending.error, ending.lost = failures.pack(ErrorInfo("WorkerLost", cause)), True
    if ending.claim.losses < options.rerun_lost:
        ending.state, ending.keeps_key = State.READY, True
    return ending


def backoff(claim: Claim, options: Options, tries: int) -> float:
    """Doubles with each try. The jitter comes from the run's id, so a replayed turn decides the same."""
    spread = 1 + _JITTER * random.Random(f"{claim.id}/{tries}").random()
    longest_s = max(options.backoff_max, options.backoff * (1 + _JITTER))
    plain_s = min(options.backoff * 2.0 ** min(tries - 1, 64), longest_s / (1 + _JITTER))
    return plain_s * spread


def _failed(ending: Ending, options: Options) -> Ending:
    claim, ending.failed = ending.claim, True
    if claim.failures >= options.retries:
        return ending
    return _again_after(ending, options, backoff(claim, options, claim.failures + 1))


def _again_after(ending: Ending, options: Options, pause_s: float) -> Ending:
    ending.state, ending.keeps_key = State.SCHEDULED, options.ordered
    ending.due = min(ending.ended + pause_s, times.LATEST)
    return ending
