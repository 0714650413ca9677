"""Gates, on both stores. A key is one with the defaults, so these set a key's gate to other values."""

import random

from rota_protocol.messages.model import State
from rota_supervisor.core.runs import transitions
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.run_records import Gate, WaitReason, key_gate
from support.stores import NOW

GATE = key_gate("k")


def set_gate(db, **settings):
    db.queue.apply(ChangeSet(gates=[Gate(GATE, **settings)]))
    db.queue.open_gates()


def test_a_gate_lets_in_as_many_as_its_capacity_in_their_order(db):
    set_gate(db, capacity=3)
    ids = db.add(key="k", count=6)
    first, second, _ = db.claim()
    assert db.history.gate(GATE) == Gate(GATE, 3, None, ids[:3])
    db.settle(
        [transitions.Settlement(claim, State.SUCCEEDED, NOW, NOW, b"\xc0") for claim in (first, second)]
    )
    assert [claim.id for claim in db.claim()] == ids[3:5]
    waiting = db.run(ids[5])
    assert (waiting.waits_for, waiting.gate, db.history.place(waiting)) == (WaitReason.GATE, GATE, 0)


def test_a_gate_that_is_widened_opens_and_one_that_is_narrowed_waits_for_its_holders(db):
    ids = db.add(key="k", count=5)
    (first,) = db.claim()
    set_gate(db, capacity=3)
    others = db.claim()
    assert db.holders("k") == ids[:3]
    set_gate(db, capacity=1)
    for claim in others:
        db.end(claim)
        assert db.claim() == []
    db.end(first)
    assert [claim.id for claim in db.claim()] == [ids[3]]


def test_a_gate_lets_none_in_before_its_next_start(db):
    (holder,) = db.add(key="k")
    (claim,) = db.claim()
    set_gate(db, capacity=2, next_start=NOW + 10)
    ids = db.add(key="k", count=3)
    db.end(claim)
    assert db.store.summary.earliest_due == db.queue.admit(NOW + 9, 100, lead_s=5).get() == NOW + 10
    assert db.states(holder, *ids) == ["succeeded", "blocked", "blocked", "blocked"]
    assert db.queue.admit(NOW + 10, 100).get() is None
    assert db.states(*ids) == ["ready", "ready", "blocked"]


def test_a_gate_and_its_holders_outlast_the_scheduler(db, opener):
    set_gate(db, capacity=2)
    ids = db.add(key="k", count=3)
    db.queue.open_gates()
    set_gate(db, capacity=2, next_start=NOW + 1)
    db.commit()
    db.reopen(opener)
    assert (db.history.gate(GATE), db.queue.admit(NOW, 1).get()) == (Gate(GATE, 2, NOW + 1, ids[:2]), NOW + 1)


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


def test_under_random_changes_a_gate_is_never_over_capacity_and_never_has_room_beside_a_line(db):
    choose, capacity, running = random.Random(7), 3, []
    set_gate(db, capacity=capacity)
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
        assert len(holders) == capacity if db.select("job", State.BLOCKED) else len(holders) <= capacity
    assert db.history.counts()[State.CANCELLED]
