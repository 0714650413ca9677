"""Stopping attempts that timed out, were cancelled or outlast a drain: ask, wait, then kill.

It works from the journals and needs no store, so it goes on through an outage. A request is written in the
journal, so a new scheduler carries on where the old one was.
"""

from __future__ import annotations

from rota_protocol.journal.reader import Executing, Journal
from rota_protocol.messages.work import Stop
from rota_supervisor.core.context import Context
from rota_supervisor.core.workers.journal_reader import BATCH_TIMEOUT_S
from rota_supervisor.core.workers.registry import Worker
from rota_supervisor.messages import Interrupt, Kill
from rota_supervisor.store.records import Claim

# A worker's ring can be lost, so a busy one's journal is read this often anyway.
_LOOK_EVERY_S = 1.0
# A signal that lands just before the job's code begins raises nothing.
_ASK_AGAIN_S = 0.1


def watch(context: Context, worker: Worker) -> None:
    journal, now = worker.journal, context.now.mono
    if journal is None or worker.gone or not worker.claims:
        worker.is_stopping = False
        if worker.silent_until > now:
            context.deadlines.set(worker, worker.silent_until)
        else:
            context.deadlines.cancel(worker)
        return
    if worker.dispatched_at == now and not worker.together:
        context.deadlines.set_by(worker, now + BATCH_TIMEOUT_S)
        return  # it has only just been given new runs
    look_at = now + (BATCH_TIMEOUT_S if worker.has_queue else _LOOK_EVERY_S)
    worker.is_stopping = False
    for seq, executing in journal.executing().items():
        if claim := worker.claims.get(seq):
            look_at = min(look_at, _watch_attempt(context, worker, journal, claim, executing))
    context.deadlines.set(worker, look_at)


def _watch_attempt(
    context: Context, worker: Worker, journal: Journal, claim: Claim, executing: Executing
) -> float:
    """When to look again."""
    now, deadline, asked_at = context.now.mono, executing.deadline, executing.asked_at
    if not executing.stop:
        why = Stop.CANCEL if claim.cancelling else Stop.TIMEOUT if now >= deadline else Stop.DRAIN
        if why is Stop.DRAIN and not context.forced:
            return deadline
        journal.read(revoke_through=worker.last_seq)  # nothing else may start where a kill may come
        journal.ask_stop(claim.seq, executing.lane, why, now)
        asked_at = now
    worker.is_stopping = True
    kill_at = asked_at + executing.kill_after
    if now < kill_at:
        context.effects.append(Interrupt(worker.id))
        return min(kill_at, now + max(_ASK_AGAIN_S, now - asked_at))
    worker.is_killed = True
    context.effects.append(Kill(worker.id))
    return float("inf")
