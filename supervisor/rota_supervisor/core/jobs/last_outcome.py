"""How a job last went. That is the outcome of its newest occurrence as a whole, which retries can mend."""

from __future__ import annotations

from rota_protocol.messages.model import State
from rota_supervisor.store.job_records import JobState, LastOccurrence, Occurrence

_RETRIES_REMEMBERED = 1000


def note_ended(occurrence: Occurrence, how: State, ended: float, error: bytes | None) -> None:
    """One of its runs has ended."""
    occurrence.remaining -= 1
    occurrence.ended = max(occurrence.ended or ended, ended)
    _count(occurrence, how, 1)
    if how is not State.SUCCEEDED and occurrence.outcome is not State.FAILED:
        occurrence.outcome = how
        occurrence.error = error


def note_retried(occurrence: Occurrence, had_ended: State) -> None:
    occurrence.remaining += 1
    _count(occurrence, had_ended, -1)
    if occurrence.retry_of is None:
        occurrence.outcome = _outcome(occurrence)
        if occurrence.outcome is State.SUCCEEDED:
            occurrence.error = None


def note_closed(state: JobState, over: Occurrence, started: float, ended: float, has_tasks: bool) -> None:
    last = state.last_occurrence
    state.last_success = last_success(state)
    if over.retry_of is None:
        outcome = over.outcome
        last = LastOccurrence([over.number], over.failed, over.cancelled)
    elif last and over.retry_of in last.numbers:
        last.numbers = [last.numbers[0], *last.numbers[1:][-_RETRIES_REMEMBERED:], over.number]
        last.failed += over.failed
        last.cancelled += over.cancelled
        outcome = _outcome(last)
    else:
        # It retried an older occurrence, which is mended as a whole only if that had one run.
        if over.outcome is State.SUCCEEDED and not has_tasks:
            state.last_success = ended
        return
    state.last_started = started
    state.last_ended = ended
    state.last_outcome = outcome
    state.last_occurrence = None if outcome is State.SUCCEEDED else last
    if outcome is State.SUCCEEDED:
        state.last_success = ended


def last_success(state: JobState) -> float | None:
    """An earlier Rota stores only the last outcome."""
    if state.last_success is None and state.last_outcome is State.SUCCEEDED:
        return state.last_ended
    return state.last_success


def _count(occurrence: Occurrence, how: State, change: int) -> None:
    if how is State.FAILED:
        occurrence.failed += change
    elif how is State.CANCELLED:
        occurrence.cancelled += change


def _outcome(counts: Occurrence | LastOccurrence) -> State:
    if counts.failed > 0:
        return State.FAILED
    return State.CANCELLED if counts.cancelled > 0 else State.SUCCEEDED
