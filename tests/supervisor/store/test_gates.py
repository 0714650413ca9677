"""Keys' gates, on both stores."""

import random

from rota_protocol.messages.model import State
from rota_supervisor.core.runs import transitions
from rota_supervisor.store.run_records import WaitReason, key_gate
from support.stores import NOW

GATE = key_gate("k")


def test_every_blocked_run_has_one_reason_and_no_other_run_has_any(db):
    _, behind = db.add(key="k", count=2)
    (absent,) = db.add("absent", key="other")
    db.block_ready_runs("absent")
    (later,) = db.add(key="k", occurrence=2, waits_for=WaitReason.EARLIER_OCCURRENCE)
    runs = [db.run(run_id) for run_id in (behind, absent, later)]
    assert [(run.waits_for, run.gate) for run in runs] == [
        ("gate", GATE),
        ("job", None),
        ("earlier_occurrence", None),
    ]
    db.queue.apply(transitions.cancel(runs, NOW))
    assert {(db.run(run.id).waits_for, db.run(run.id).gate) for run in runs} == {(None, None)}


def test_under_random_changes_a_key_never_has_two_holders_and_is_never_free_beside_a_line(db):
    choose, running = random.Random(7), []
    for _ in range(150):
        waiting = db.select("job", choose.choice([State.SCHEDULED, State.BLOCKED, State.READY]))
        action = choose.randrange(6)
        if action == 0:
            db.add(key="k", count=choose.randint(1, 5), due=NOW + choose.choice([0, 1]))
        elif action == 1:
            running += db.claim(limit=2)
        elif action == 2 and running:
            db.end(running.pop(), State.SCHEDULED, error=b"e", due=NOW + 1, keeps_key=choose.random() < 0.5)
        elif action == 3 and waiting:
            db.queue.apply(transitions.cancel([choose.choice(waiting)], NOW))
        elif action == 4 and waiting:
            db.queue.apply(transitions.reschedule(choose.choice(waiting), NOW + 1))
        else:
            db.queue.admit(NOW + 1, 3).get()
        db.queue.open_gates()
        holders, may_start = db.holders("k"), db.select("job", State.READY) + running
        assert {run.id for run in may_start} <= set(holders)
        assert len(holders) == 1 if db.select("job", State.BLOCKED) else len(holders) <= 1
    assert db.history.counts()[State.CANCELLED]
