"""The keyed runs of a job that no node has. They give up their keys, so that other jobs' runs are not held up."""

from __future__ import annotations

from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.run_records import Selection, WaitReason, key_gate

_RUNS_PER_STEP = 100


def block_ready_runs(context: Context, job: str) -> bool:
    """Takes some of its ready runs out of line. Returns whether there were any."""
    store = context.store
    if runs := store.queue.select(Selection(job, [State.READY], has_key=True), 0, _RUNS_PER_STEP):
        if store.cluster:
            store.cluster.lock_catalog()  # a node that is just bringing the job would not see these to put them back
        store.queue.apply(transitions.block(runs, WaitReason.JOB))
    return bool(runs)


def unblock_runs(context: Context, job: str) -> None:
    """Puts them back in their old places."""
    gates: list[str] = []
    for runs in lookup.pages(context, Selection(job, [State.BLOCKED], WaitReason.JOB)):
        context.store.queue.apply(transitions.unblock(runs))
        gates += (key_gate(run.key) for run in runs if run.key)
    context.store.queue.apply(ChangeSet(gates_to_open=gates))
