"""Asking a job's `next_delay` function when the job is next due.

Only a worker can call it, so each call is a run of a hidden job. Such a run leaves no history, and its failure shows
on the job. The caller has the job's state locked, and saves it.
"""

from __future__ import annotations

from rota_protocol.messages.model import WAITING, State
from rota_protocol.values import codec, failures, times
from rota_supervisor.config.job_kinds import next_delay_name
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.store.job_records import JobState
from rota_supervisor.store.run_records import HistoryEntry, NewRuns, RunRow

_LONGEST_PAUSE_S = 300.0


def ask(
    context: Context, writer: RunWriter, spec: JobSpec, state: JobState, previous: object, counted_from: float
) -> None:
    payload = codec.encode_call([previous], {})
    runs = NewRuns([payload], [None], next_delay_name(spec.name), context.now.wall, spec.options.priority)
    state.delay_run = writer.add([runs]).get()[0][0]
    state.delay_from = counted_from
    state.delay_failures = 0


def stop_asking(context: Context, state: JobState) -> None:
    if state.delay_run is not None:
        drop_run(context, state.delay_run)
    state.delay_run = None


def drop_run(context: Context, run_id: int) -> None:
    """One that is running is left to end, and its answer is then ignored."""
    run = lookup.run(context, run_id, lock=True)
    if run and run.state in WAITING:
        context.store.queue.apply(transitions.cancel([run], context.now.wall))
        _erase(context, lookup.existing_run(context, run_id))


def take_answer(context: Context, state: JobState, run_id: int) -> None:
    run = lookup.whole(context, lookup.existing_run(context, run_id, lock=True))
    if state.delay_run == run_id and run.state is not State.SUCCEEDED:
        cause = failures.unpack(run.error).summary if run.error else "it was cancelled"
        state.error = f"next_delay failed: {cause}"
        pause_s = min(2.0 ** min(state.delay_failures, 20), _LONGEST_PAUSE_S)
        context.store.queue.apply(transitions.retry([(run, None)], context.now.wall + pause_s))
        state.delay_failures += 1
        return
    if state.delay_run == run_id:
        state.delay_run = state.error = None
        state.next_due = min(state.delay_from + codec.decode(run.result or b""), times.LATEST)
    _erase(context, run)


def _erase(context: Context, run: RunRow) -> None:
    assert run.ended is not None
    context.store.history.delete([HistoryEntry(run.id, run.job, run.state, run.ended, run.size, run.steps)])
