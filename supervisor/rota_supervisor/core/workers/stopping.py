"""Stopping attempts that timed out, were cancelled or outlast a drain: ask, wait, then kill.

It works from the journals and needs no store, so it goes on through an outage. A request is written in the
journal, so a new scheduler carries on where the old one was.
"""

from __future__ import annotations

from rota_protocol.journal.contents import Executing
from rota_protocol.messages.work import Stop
from rota_supervisor.core.context import Context
from rota_supervisor.core.work_files import Journal
from rota_supervisor.core.workers.journal_reader import BATCH_TIMEOUT_S
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.messages import Interrupt
from rota_supervisor.store.run_records import Claim

# A worker's notification can be lost, so a busy one's journal is read this often anyway.
_LOOK_EVERY_S = 1.0
# A signal that lands just before the job's code begins raises nothing, so it is sent again.
_ASK_AGAIN_S = 0.1


def watch(context: Context, registry: Registry, worker: Worker) -> None:
    """Stops those of its attempts that must stop, and sets when to look at it again."""
    journal, now = worker.journal, context.now.mono
    if journal is None or worker.gone or not worker.claims:
        registry.note_stopping(worker, False)
        if worker.silent_until is not None and worker.silent_until > now:
            context.deadlines.set(worker, worker.silent_until)
        else:
            context.deadlines.cancel(worker)
        return
    if worker.dispatched_at == now and not worker.together:
        context.deadlines.set_by(worker, now + BATCH_TIMEOUT_S)
        return  # it has only just been given new runs
    look_at = now + (BATCH_TIMEOUT_S if worker.has_queue else _LOOK_EVERY_S)
    if worker.is_full:
        look_at = min(look_at, worker.ending_soon.look_again_at)
    is_stopping = False
    for seq, executing in journal.executing().items():
        if (claim := worker.claims.get(seq)) is None:
            continue
        if (asked_at := _ask_to_stop(context, worker, journal, claim, executing)) is None:
            look_at = min(look_at, executing.deadline)
            continue
        is_stopping = True
        if now < (kill_at := asked_at + executing.kill_after):
            context.effects.append(Interrupt(worker.id))
            look_at = min(look_at, kill_at, now + max(_ASK_AGAIN_S, now - asked_at))
        else:
            registry.kill(worker)
    registry.note_stopping(worker, is_stopping)
    context.deadlines.set(worker, look_at)


def _ask_to_stop(
    context: Context, worker: Worker, journal: Journal, claim: Claim, executing: Executing
) -> float | None:
    """Asks it if there is a reason to. Returns when it was first asked, if it has been."""
    now = context.now.mono
    if executing.stop:
        return executing.asked_at
    if claim.cancelling:
        why = Stop.CANCEL
    elif now >= executing.deadline:
        why = Stop.TIMEOUT
    elif context.forced:
        why = Stop.DRAIN
    else:
        return None
    journal.read(revoke_through=worker.last_seq)  # nothing else may start in a worker that may be killed
    journal.ask_stop(claim.seq, executing.lane, why, now)
    return now
